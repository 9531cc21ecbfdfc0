"""Hypothesis strategies for files that are nearly specs: most are wrong, in ways that people are or not."""

import re
from functools import cache
from pathlib import Path

from hypothesis import strategies as st
from random_math import Choices
from random_specs import decisions

from opsmith.errors import SpecError
from opsmith.project import Project
from opsmith.spec import load_text

ROOT = Path(__file__).parents[2]
AWKWARD = [
    *[
        '"""',
        "'''",
        '"',
        "'",
        "\\",
        "\\N{",
        "#",
        "{",
        "}",
        "{{ 1 }}",
        "{% x %}",
        "%s",
        "{rank}",
        "`",
        "```",
        "|",
    ],
    *[
        "\n",
        "\r",
        "\t",
        "\f",
        "\0",
        "\x1b[2J",
        "\x7f",
        "\x85",
        "\xa0",
        "\u2028",
        "\u202e",
        "\ufeff",
        "\u200b",
    ],
    *["é", "ﬁ", "ſ", "İ", "ß", "ª", "²", "٣", "Ⅷ", "e\u0301", "𝑥", "😀", "\U000e0001", "−", "×", "“"],
    *["coding: rot13", "type: ignore", "noqa", "\nimport os\n"],
]
WORDS = [
    *AWKWARD,
    *[
        "0",
        "1",
        "-1",
        "1e400",
        "1e-400",
        "1j",
        "0x10",
        "1_0",
        "007",
        "9" * 19,
        "9" * 30,
        str(2**63 - 1),
        "nan",
    ],
    *["None", "True", "null", "~", "inf", "pi", "_", "...", "lambda", "if", "else", "not", "in", "is", "for"],
    *[
        "[",
        "]",
        "(",
        ")",
        "()",
        "[]",
        "{}",
        ",",
        ":",
        ": ",
        "- ",
        "? ",
        "*",
        "**",
        "/",
        "//",
        "%",
        "=",
        "+=",
        ";",
    ],
    *["&a ", "*a", "<<: ", "!!", "!x ", "---\n", "...\n", "%YAML 1.1\n", ">", "|", "@", ".", ":="],
    *["sum", "max", "argmax", "fill", "where", "int", "size", "pads", "relu", "softmax", "conv2d", "wide"],
    *["float", "int8", "uint64", "bool", "complex64", "ints", "axis", "padding", "choice", "layout", "out"],
]
_TOKEN = re.compile(r"\w+|\s+|.")


def generated_sources(text, path="spec.yaml"):
    """The Python that `opsmith generate` writes for a file's own ops. Raises `SpecError`."""
    project = Project(Path("specs"), Path("generated"), Path("tests"), Path("ops.md"))
    parts = [project.render_op(op) for op in load_text(text, path)]
    if errors := [error for part in parts for error in part.errors]:
        raise SpecError(errors)
    return [source for part in parts for source in (*part.modules.values(), part.tests)]


def wide_choices(data):
    """For lists too long for one byte to pick from."""
    return Choices(high << 8 | low for high, low in zip(data, data, strict=True))


@cache
def real_specs():
    paths = sorted([*ROOT.glob("specs/*.yaml"), *ROOT.glob("examples/gallery/*.yaml")])
    documents = [text for path in paths for text in path.read_text("utf-8").split("\n---\n")]
    return sorted(map(_of_one_rank, documents), key=len)


def _of_one_rank(text):
    """It shows as much as three, and its examples are of other ranks."""
    if "\nranks:" not in text:
        return text
    return re.sub(r"(?m)^(examples|cases):\n( .*\n?)*", "", re.sub(r"(?m)^ranks: .*", "ranks: [2]", text))


@st.composite
def mutated_specs(draw):
    """A real spec with a few of its words dropped, repeated, swapped or replaced throughout."""
    choices = wide_choices(decisions(draw))
    tokens = _TOKEN.findall(choices.pick(real_specs()))
    for _ in range(choices.pick([1, 1, 1, 2, 3, 8])):
        at, other = choices.below(len(tokens)), choices.below(len(tokens))
        alike = [
            token for token in tokens if token[:1].isalnum() == tokens[at][:1].isalnum() and token.strip()
        ]
        match choices.below(7):
            case 0 | 1:
                tokens[at] = choices.pick(alike)
            case 2:
                tokens[at] = choices.pick(WORDS)
            case 3:
                tokens.insert(at, choices.pick(WORDS))
            case 4:
                del tokens[at]
            case 5:
                tokens[at:at] = tokens[other : other + choices.below(12)] * choices.pick([1, 1, 2, 300])
            case _:
                old, new = tokens[at], choices.pick([*alike, *WORDS])
                tokens = [new if token == old else token for token in tokens]
    return "".join(tokens)


@st.composite
def damaged_files(draw):
    """A real spec with raw bytes written over a part of it."""
    data = draw(st.sampled_from(real_specs()[:20])).encode(draw(st.sampled_from(["utf-8", "utf-16"])))
    start = draw(st.integers(0, len(data)))
    return data[:start] + draw(st.binary(max_size=40)) + data[start + draw(st.integers(0, 40)) :]


_HEADER = """\
op: fuzz
dtypes: {{T: [{dtype}]}}
inputs:
  x: T[N, C]
  w: T[C] = 1
  ids: int32[N]
  codes: uint8[C]
  mask: bool[N, C]
  unit: T[]
attrs:
  alpha: float = 0.5
  k: int = 1
  flag: bool = true
  mode: choice[a, b] = a
shapes: |
  R = 3
  v = {shape_value}
outputs:
  y: {result}[N, C]
math: |
  t[n, c] = {first}
  y[n, c] = {second}
"""
_STATIC = [
    "N",
    "C",
    "k",
    "alpha",
    "flag",
    'mode == "a"',
    "0",
    "1",
    "2",
    "-3",
    "0.5",
    "True",
    "inf",
    "300",
    "1e30",
]
_ELEMENTS = ["x[n, c]", "x[n, c]", "w[c]", "ids[n]", "codes[c]", "mask[n, c]", "unit", "n", "c", "v"]
_FORMS = [
    *(
        f"(@ {operator} @)"
        for operator in ["+", "-", "*", "/", "//", "%", "**", "<", "==", "!=", ">=", "and", "or"]
    ),
    *(f"{name}(@)" for name in ["-", "not ", "abs", "int", "floor", "exp", "sqrt", "tanh", "stop_gradient"]),
    *["maximum(@, @)", "minimum(@, @)", "where(@ > 0, @, @)", "(@ if @ else @)", "(@ < @ <= @)", "(@ ** 2)"],
]
_MATH_FORMS = [
    *["fill(x[@, c], @)", "fill(codes[int(@)], @)", "x[n, int(@) % C]", "relu(@)", "elu(@, alpha=@)"],
    *(f"{op}(@ * x[n, c2])" for op in ["sum", "mean", "max", "prod", "argmin"]),
    *["sum(codes[c + r - 1] + @, where=@ > 1)", "min(codes[c2], where=@ != 0)", "max(mask[n2, c])"],
]


def _expression(choices, leaves, forms, depth):
    if depth == 0 or not choices.chance(0.85):
        return choices.pick(leaves)
    form = choices.pick(forms)
    text = re.sub("@", lambda _: _expression(choices, leaves, forms, depth - 1), form)
    return f"({text})" if form.startswith(("not", "-")) else text


@st.composite
def grammatical_specs(draw):
    """Math that parses, with no regard for the kinds of its values."""
    choices = wide_choices(decisions(draw))
    leaves, forms = [*_ELEMENTS * 3, *_STATIC], [*_FORMS, *_MATH_FORMS]
    dtype = choices.pick(["float32", "float32", "float64", "float16", "int32", "int8", "uint64", "complex64"])
    text = _HEADER.format(
        dtype=dtype,
        result=choices.pick(["T", "T", "float32", "float32", "int64"]),
        shape_value=_expression(choices, _STATIC, _FORMS, choices.below(3)),
        first=_expression(choices, leaves, forms, 1 + choices.below(3)),
        second=re.sub(
            "@",
            lambda _: _expression(choices, leaves, forms, choices.below(3)),
            choices.pick(forms).replace("@", "t[n, c]", 1),
        ),
    )
    return text + "grad: {wrt: [x]}\n" * ("float" in dtype and choices.chance(0.3))
