"""A user's names and text never act as code: any name works or is refused, and any text stays text."""

import ast
import builtins
import json
import keyword
import re
import string
from functools import cache

import pytest
from fuzzing import examples
from hypothesis import given, reject
from hypothesis import strategies as st
from random_specs import decisions
from random_texts import AWKWARD, generated_sources, wide_choices

from opsmith.errors import SpecError
from opsmith.spec import load_text

# Every role that a name can have, in statements of every form.
NAMED = string.Template("""\
op: $op
dtypes: {$T: [float32]}
inputs: {$x: "$T[$N, $C]", $w: "$T[$K, $C]", $bias: "$T[$K] = 0", $ids: "int64[$N]", $unit: "$T[]"}
attrs: {$alpha: float = 0.5, $shift: int = 1, $flag: bool = true, $mode: "choice[$choice] = $choice"}
shapes: |
  assert $alpha > -1, "too low"
  $R = 3
  $span = maximum(abs($shift), $K)
outputs: {$y: "$T[$N, $K]", $peak: "$T[$N]"}
layouts: {$layout: {}}
math: |
  $z[$n, $k] = $bias[$k] + sum($x[$n, $c] * $w[$k, $c])
  $peak[$n] = max($z[$n, $k])
  $pooled[$n, $k] = mean($z[$n + $r - 1, $k]) + $x[$ids[$n], 0] * $unit / $span
  $y[$n, $k] = exp($z[$n, $k] - $peak[$n]) * $alpha + ($pooled[$n, $k] if $flag and $mode == "$choice" else 1)
grad: {wrt: [$x, $w], saved: [$peak]}
""")
ROLES = {name: name for name in NAMED.get_identifiers() if name not in "nckr"} | {
    "layout": "plain",
    "op": "f",
}
DIMENSIONS = "NCKR"


def named(names):
    return NAMED.substitute(names, **{role.lower(): names[role].lower() for role in DIMENSIONS})


@cache
def tempting_names():
    """Those that generated code uses itself, Python's own, and some that only look harmless."""
    nodes = [node for source in generated_sources(named(ROLES)) for node in ast.walk(ast.parse(source))]
    found = {getattr(node, field, None) for node in nodes for field in ("id", "arg", "name", "attr")}
    found |= {*dir(builtins), *keyword.softkwlist, "self", "cls", "count", "index", "args", "kwargs", "mro"}
    found |= {"größe", "ε", "变量", "e\u0301", "ﬁ", "𝑥", "a" * 64, "lambda_", "plan_", "in_", "x0", "n2"}
    return sorted(name for name in found if isinstance(name, str) and name[0].isalpha())


def is_allowed(names):
    try:
        return bool(load_text(named(names)))
    except SpecError:
        return False


@st.composite
def clashing_specs(draw):
    choices, names = wide_choices(decisions(draw)), dict(ROLES)
    for role in choices.shuffled(ROLES, choices.below(len(ROLES))):
        name = choices.pick(tempting_names())
        changed = names | {role: name[0].upper() + name[1:] if role in DIMENSIONS else name}
        names = changed if is_allowed(changed) else names
    return named(names)


@examples(quick=2, long=400)
@given(clashing_specs())
def test_any_name_that_is_allowed_works(sandbox, text):
    pytest.importorskip("numba_cuda")
    sandbox.check(text, "every_way")


def test_names_that_a_launch_binds_by_keep_their_meaning(sandbox):
    pytest.importorskip("numba_cuda")
    clashes = {"x": "locals", "C": "TERM", "K": "Part_size", "w": "ahead", "alpha": "work", "z": "rows"}
    sandbox.check(named(ROLES | clashes), "every_way")


def worded(text):
    quoted = json.dumps(text, ensure_ascii=False)
    comment = re.sub("[\r\n]", " ", text)
    keys = {
        "op": "f",
        "doc": f"Does {text}",
        "inputs": {"x": "float32[N]"},
        "shapes": f"assert N > 0, {quoted}  # {comment}\n",
        "outputs": {"y": "float32[N]"},
        "math": f"y[n] = (x[n + 0  # {comment}\n] * 2)  # {comment}\n",
        "grad": {"wrt": "x"},
    }
    # JSON is YAML, but for its pairs of surrogates.
    escaped = json.dumps(keys, ensure_ascii=False)
    return re.sub(r"[^ -~]", lambda found: f"\\U{ord(found[0]):08x}", escaped)


def skeletons(text, path):
    """The generated modules as Python reads them from disk, without the contents of their strings."""
    trees = [ast.parse(source.encode()) for source in generated_sources(text, path)]
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            node.value = ""
    return [ast.dump(tree) for tree in trees]


@examples(quick=25, long=3000)
@given(st.lists(st.sampled_from(AWKWARD) | st.text(max_size=3), min_size=1).map("".join))
def test_text_stays_text(text):
    try:
        found = skeletons(worded(text), f"{text}.yaml")
    except SpecError:
        reject()
    assert found == skeletons(worded("plain"), "plain.yaml")
