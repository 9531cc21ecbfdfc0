"""Each mistake gets one message, at the right character."""

import pickle

import pytest
from spec_texts import assert_refused, errors, spec

from opsmith.errors import SpecError
from opsmith.spec import load_specs, load_text

INTEGERS = {"dtypes": "T: [uint8, int32]"}
COMPLEX = {"dtypes": "T: [complex64]"}
RANKED = {"ranks": "[1, 2]", "inputs": "x: T[*S]", "outputs": "y: T[*S]"}
BARE = {"inputs": "x: T[*S]", "outputs": "y: T[*S]"}
UPDATE = {"updates": "[x]", "outputs": None}
ROWS = {"outputs": "y: T[N]"}

MATH = [
    ("y[n, c] = x[n, ▸k]", {}, "unknown index `k`", "`x` is declared T[N, C]: did you mean `c`?"),
    ("y[n, c] = x[▸c, n]", {}, "`c` runs over `C`, not `N`", "did you mean `n`?"),
    ("y[▸c, n] = x[n, c]", {}, "`c` runs over `C`, not `N`", ""),
    ("y[n, c] = ▸x[n]", {}, "`x` takes 2 subscripts, not 1", "`x` is declared T[N, C]"),
    ("y[n, c] = ▸x", {}, "`x` needs subscripts", ""),
    ("▸y = x[n, c]", {}, "`y` needs subscripts", ""),
    ("y[n, c] = ▸xx[n, c]", {}, "unknown tensor `xx`", "did you mean `x`?"),
    ("y[n, c] = x[n, c] + ▸epsilo", {"attrs": "epsilon: float"}, "unknown name `epsilo`", "`epsilon`"),
    ("y[n, c] = ▸expp(x[n, c])", {}, "unknown function `expp`", "did you mean `exp`?"),
    ("y[n, c] = ▸rellu(x[n, c])", {}, "unknown function `rellu`", "did you mean `relu`?"),
    ("y[n, c] = ▸x(n, c)", {}, "unknown function `x`", "a tensor is read as `x[...]`"),
    ("y[n, c] = ▸np.exp(x[n, c])", {}, "a function is called by its bare name", "`exp(...)`"),
    ("y[n, c] = ▸exp(x[n, c], 2)", {}, "`exp` takes 1 argument, not 2", ""),
    ("y[n, c] = ▸max(x[n, c], 0)", {}, "`max` takes one argument, not 2", "`maximum(a, b)`"),
    ("y[n, c] = ▸x[n, c] ^ 2", {}, "this operator is not part of the spec language", "`**`"),
    ("y[n, c] = ▸(lambda: 1)()", {}, "`(lambda: 1)()` is not part of the spec language", ""),
    ("y[n, c] = ▸__import__('os')", {}, "unknown function `__import__`", ""),
    ("y[n, c] = x[n, c] + ▸'1'", {}, "text can only be compared with a choice attribute", ""),
    ("y[n, c] = ▸99999999999999999999", {}, "this integer does not fit in 64 bits", ""),
    ("y[n, c] = x[n, c] +▸* 2", {}, "invalid syntax", ""),
    ("y[n, c] = x[n, ▸1:]", {}, "a subscript cannot be a slice", ""),
    ("y[n, c] = x[n, ▸c * 0.5]", {}, "a subscript is an integer, not a float", "`int(...)`"),
    ("y[n, c] = where(▸x[n, c], 1, 0)", {}, "expected a truth value, not a float", "`!= 0`"),
    ("y[n, c] = fill(▸2 * x[n, c], 0)", {}, "`fill` takes an element of a tensor", ""),
    ("y[n] = x[n, ▸c]", ROWS, "the index `c` is neither on the left nor reduced", "`sum(...)`"),
    ("y[n] = sum(x[n, c]) * ▸c", ROWS, "the index `c` is neither on the left nor reduced", ""),
    ("y[n, c] = ▸sum(x[n, c])", {}, "`sum` has no index to reduce", ""),
    ("y[n] = sum(x[n, c] - ▸max(x[n, c2]))", ROWS, "reductions do not nest", ""),
    ("y[n] = sum(x[n, c], ▸axis=1)", ROWS, "the only keyword of `sum` is one `where`", ""),
    ("y[n, c] = ▸y[n, c - 1]", {}, "`y` is read before it is defined", "no recurrences"),
    ("y[n, c] = 1; ▸y[n, c] = 2", {}, "`y` is already defined", ""),
    ("y[n, ▸0] = 1", {}, "the left of `=` takes only bare indices", ""),
    ("t[n, ▸n] = 1; y[n, c] = t[n, n]", {}, "`n` is on the left twice", "`n2`"),
    ("▸x[n, c] = 1; y[n, c] = 1", {}, "`x` is an input", "`updates`"),
    ("▸y[n, c] += 1", {}, "only an updated input accumulates, and `y` is not one", ""),
    ("▸x[n, c] *= 2", UPDATE, "expected a statement such as `y[n, c] = ...`", "`+=`"),
    ("x[n, 0] += x[n, ▸c]", UPDATE, "the index `c` is neither on the left nor reduced", ""),
    ("▸assert N > 1; y[n, c] = 1", {}, "expected a statement such as `y[n, c] = ...`", "`shapes`"),
    ("▸n = 2; y[n2, c] = 1", {}, "`n` is already the index of `N`", ""),
    ("y[n, c] = ▸x[n, c] / 2", INTEGERS, "`y` holds an integer, but this is a float", "`//`"),
    ("y[n, c] = ▸x[n, c] % 300", INTEGERS, "300 is beside integers that may hold only 0 to 255", ""),
    ("y[n, c] = ▸exp(x[n, c])", COMPLEX, "`exp` is not defined on complex numbers", ""),
    ("y[n] = ▸max(x[n, c])", COMPLEX | ROWS, "`max` is not defined on complex numbers", ""),
    ("y[s] = x[▸s + 1]", BARE, "the group `S` takes only its bare index, `s`", "`ranks`"),
    ("y[s] = x[s] / ▸S", BARE, "the group `S` has no one size", "`size(S)`"),
    ("y[s] = ▸x[s] * s", RANKED, "`x[s] * s` has one value per axis", "`size(...)`"),
    ("y[n, c] = 1 if a == ▸'rel' else 2", {"attrs": "a: choice[relu, no]"}, "unknown choice `rel`", "`relu`"),
    ("y[n, c] = ▸a", {"attrs": "a: choice[relu, no]"}, "the choice `a` is not a number", '`a == "relu"`'),
    ("y[n, c] = x[n, c] * ε + ▸ζ", {"attrs": "ε: float"}, "unknown name `ζ`", ""),
]

DECLARATIONS = [
    ({"op": "▸my-op"}, "`my-op` cannot name an op"),
    ({"op": "▸lambda"}, "`lambda` is a Python keyword"),
    ({"op": "▸registry"}, "every generated package already has `registry`"),
    ({"op": "▸f{rank}d"}, "`{rank}` needs `ranks`"),
    ({"op": "▸f", "outputs": None}, "`f` has neither `outputs` nor `updates`"),
    ({"dtypes": "T: [▸float]"}, "unknown dtype `float`"),
    ({"dtypes": "T: [float32]; U: wide(▸V)"}, "`wide` takes a variable that lists dtypes"),
    ({"dtypes": "T: [float32]; ▸U: [int32]"}, "no required input has the dtype `U`"),
    ({"devices": "[cpu, ▸gpu]"}, "unknown device `gpu`"),
    ({"devices": "cuda: {T: [▸float16]}"}, "`T` is never `float16`"),
    ({"inputs": "x: ▸V[N, C]"}, "unknown dtype `V`"),
    ({"inputs": "x: ▸T"}, "`x` has no dimensions"),
    ({"inputs": "x: T[N, ▸c]"}, "a dimension starts with a capital, unlike `c`"),
    ({"inputs": "x: T[N, ▸C1]"}, "a dimension cannot end in a digit, as `C1` does"),
    ({"inputs": "x: T[N, ▸C + 1]"}, "`C + 1` is not an axis"),
    ({"inputs": "x: ▸[N, C]"}, "`x` takes text here, not a list"),
    ({"inputs": "x: T[N, C]; ▸x: T[C]"}, "duplicate key `x`"),
    ({"inputs": "x: T[N, C]; ▸_w: T[C]"}, "`_w` is not a name"),
    ({"inputs": "x: T[N, C]; ▸out: T[C]"}, "`out` is a keyword of the call itself"),
    ({"inputs": "x: T[N, C]; ▸n: T[]"}, "`n` is already the index of `N`"),
    ({"inputs": "x: T[N, C]; w: T[*A, ▸*B]"}, "a call cannot tell `A` and `B` apart"),
    ({"inputs": "x: T[N, C]; w: T[▸K] = 0"}, "nothing gives `K` its size"),
    ({"inputs": "x: T[N, C]; w: T[Ab, ▸AB]"}, "`AB` and `Ab` would share the index `ab`"),
    ({"outputs": "y: T[N, ▸*C]"}, "`C` is both a group and one dimension"),
    ({"outputs": "y: T[N, C]; ▸z: T[N]"}, "the math never defines the output `z`"),
    ({"outputs": "y: T[N, C]; ▸x: T[N]"}, "`x` is already an input"),
    ({"updates": "[▸x]"}, "the math never writes `x`"),
    ({"updates": "[▸y]"}, "`y` is not an input"),
    ({"attrs": "▸c: int"}, "`c` is already the index of `C`"),
    ({"attrs": "▸pi: float"}, "`pi` is already a constant"),
    ({"attrs": "a: ▸flaot = 1"}, "unknown attribute type `flaot`"),
    ({"attrs": "a: int = ▸1.5"}, "expected an integer, not `1.5`"),
    ({"attrs": "a: int = ▸a + 1"}, "the default of `a` depends on itself"),
    ({"attrs": "a: choice[b, c] = ▸d"}, "unknown choice `d`"),
    ({"attrs": "a: choice[b, ▸b]"}, "`b` is listed twice"),
    ({"attrs": "a: padding = ▸full"}, "unknown choice `full`"),
    ({"attrs": "a: axis[▸K]"}, "`K` is not a single dimension of any tensor"),
    ({"attrs": "a: ▸ints"}, "`ints` is one integer per axis, so it needs `ranks`"),
    ({"shapes": "K = ▸k + 1"}, "unknown name `k`"),
    ({"shapes": "K = ▸x[0, 0]"}, "only `math` can use subscripts"),
    ({"shapes": "▸K = N / 2"}, "a size is an integer, not a float"),
    ({"shapes": "▸K = -1"}, "`K` is negative"),
    ({"shapes": "▸if N > 1:;   K = 2"}, "both arms of an `if` define the same names, in the same order"),
    ({"shapes": "a = 1; ▸a = 2"}, "`a` is already a shape value"),
    ({"shapes": "▸K = int(a)", "attrs": "a: float"}, "a size cannot depend on a float attribute"),
    ({"shapes": "a = ▸K; K = 2", "inputs": "x: T[N, C]; w: T[K] = 0"}, "`K` has no size yet"),
    ({"shapes": "assert N > 1, ▸f'{N}'"}, "an assert's message is plain text in quotes"),
    ({"shapes": "a, b = ▸pads('same', N)"}, "`pads` takes 5 arguments"),
    ({"layouts": "A: {}; B:;   x: C, ▸K"}, "`K` is not an axis of `x`"),
    ({"layouts": "A: {}; B:;   x: ▸C"}, "the layout leaves out `N`"),
    ({"layouts": "A, B: {}; ▸B: {}"}, "`B` is listed twice"),
    ({"grad": "wrt: [▸y]"}, "`y` is not an input"),
    ({"grad": "wrt: [x]; ▸save: [y]"}, "unknown key `save`"),
    (
        {"grad": "wrt: [▸i]", "inputs": "x: T[N, C]; i: int64[N]"},
        "`i` is never a float, so it has no gradient",
    ),
    (
        {"examples": "- {inputs: {x: [[1], ▸[2, 3]]}, outputs: {y: 1}}"},
        "this has shape (2,), but the first of its list has (1,)",
    ),
    ({"examples": "- {inputs: {▸x: [1]}, outputs: {y: 1}}"}, "`x` cannot have the shape (1,)"),
    ({"examples": "- {inputs: {x: [[▸one]]}, outputs: {y: 1}}"}, "expected a number, not `one`"),
    ({"examples": "- ▸{inputs: {x: [[1]]}}"}, "missing key `outputs`"),
    ({"cases": "- {shapes: {x: [1, 2]}, attrs: {▸a: 1}}"}, "unknown attribute `a`"),
]


@pytest.mark.parametrize(("math", "keys", "message", "hint"), MATH, ids=[case[0] for case in MATH])
def test_mistake_in_the_math(math, keys, message, hint):
    assert_refused(spec(math, **keys), message, hint)


@pytest.mark.parametrize(("keys", "message"), DECLARATIONS, ids=[case[1] for case in DECLARATIONS])
def test_mistake_in_a_declaration(keys, message):
    assert_refused(spec(**keys), message)


@pytest.mark.parametrize(
    "math",
    [
        "math: y[n, c] = x[n, ▸k]",
        "math: 'y[n, c] = x[n, ▸k]'",
        'math: "t = 1\\ny[n, c] = \\x74 * \\\n   x[n, ▸k]"',
        "math: &name |-  # y[n, c] = x[n, k]\n\n      t = 1  # é\n      y[n, c] = (t *\n        x[n, ▸k])",
        "math: >\n  y[n, c] =\n  x[n, ▸k]",
    ],
)
def test_positions_hold_in_every_style_of_scalar(math):
    assert_refused(spec(None) + math, "unknown index `k`")


@pytest.mark.parametrize(
    ("text", "message", "hint"),
    [
        (spec().replace("inputs", "▸input"), "unknown key `input`", "did you mean `inputs`?"),
        ("▸" + spec(None), "missing key `math`", ""),
        ("▸- op: f", "a spec takes a mapping here, not a list", ""),
        (
            "op: f\ninputs:\n▸\tx: T[]",
            "invalid YAML: found character '\\t' that cannot start any token",
            "tabs",
        ),
        ("op: f\ninputs: {x: T▸[N]}", "invalid YAML: expected ',' or '}', but got '['", "quote"),
        ("op:\xa0f\ndoc▸: d", "invalid YAML: mapping values are not allowed here", "line 1 has a no-break"),
        ("op: f\ndoc: Note▸: this", "invalid YAML: mapping values are not allowed here", "quote"),
        ("op: ▸!!python/name:os.system f", "a spec takes no YAML tags", ""),
        ("op: &a [▸*a]", "unknown anchor `a`", ""),
        (spec() + "---\n" + spec(op="▸F"), "there is already a function `F`", "spec.yaml:1"),
        (spec(grad="wrt: [x]") + "---\n" + spec(op="▸f_grad"), "there is already a function `f_grad`", ""),
    ],
)
def test_mistake_in_the_document(text, message, hint):
    assert_refused(text, message, hint)


def test_one_run_shows_every_error_and_no_echoes():
    math = "t[n] = sum(x[n, k]); u[n] = t[n] * a; y[n, c] = expp(u[n])"
    text = spec(math, attrs="a: flaot", devices="[gpu]", colour="red") + "---\n" + spec("y = 1", op="g")
    assert [error.message for error in errors(text)] == [
        "unknown attribute type `flaot`",
        "unknown device `gpu`",
        "unknown key `colour`",
        "unknown index `k`",
        "unknown function `expp`",
        "`y` needs subscripts",
    ]


def test_an_error_shows_file_line_caret_and_suggestion(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "specs" / "norms"
    folder.mkdir(parents=True)
    (folder / "rms.yaml").write_text(spec("y[n, c] = x[n, c] * scale[k]", inputs="x: T[N, C]; scale: T[C]"))
    with pytest.raises(SpecError) as caught:
        load_specs(folder.parent.relative_to(tmp_path))
    assert str(caught.value) == (
        "specs/norms/rms.yaml:10:29: unknown index `k`\n"
        "   10 |   y[n, c] = x[n, c] * scale[k]\n"
        "      |                             ^\n"
        "`scale` is declared T[C]: did you mean `c`?"
    )


def test_an_error_reads_the_same_in_another_process():
    with pytest.raises(SpecError) as caught:
        load_text("op: f\nfrobnicate: 1")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
