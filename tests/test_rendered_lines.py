"""The printing of kernels and schedules, which must never change what they mean."""

import ast

import pytest

from opsmith.render.lines import LINE_WIDTH, source, tree
from opsmith.render.package import op_modules, with_gradient
from opsmith.spec import load_text

ITEMS = ", ".join(f"size{number}" for number in range(30))
TESTS, PRODUCT = ITEMS.replace(",", " and not"), ITEMS.replace(",", " *")


@pytest.mark.parametrize(
    "text",
    [
        f"run(kernel, [{ITEMS}], reach=max({ITEMS}), only=(x,))",
        f"y = Array(x, N)[{ITEMS}] * (a + b)",
        f"if {TESTS} or a and ({TESTS}):\n    pass",
        f"y = ({ITEMS.replace(',', ' +')}) / 2",
        f"run(Array((a if {TESTS} else b), N)[{ITEMS}], ({PRODUCT}) * ({PRODUCT}))",
        f"with plan.alternative(suits({ITEMS})):\n    pass",
        f"run(kernel, work=-({PRODUCT}), when={TESTS})",
        f"if not run({ITEMS}):\n    # {ITEMS}\n    pass",
    ],
)
def test_a_long_line_is_broken_to_fit(text):
    printed = source(tree(text))
    assert ast.dump(ast.parse(printed)) == ast.dump(ast.parse(text))
    assert max(map(len, printed.splitlines())) <= LINE_WIDTH


def test_nested_tests_become_one_unless_an_else_follows():
    nested = "if a or b:\n    if c:\n        pass\n"
    assert source(tree(nested)) == "if (a or b) and c:\n    pass\n"
    assert source(tree(with_else := f"{nested}else:\n    pass\n")) == with_else


def test_instances_share_a_kernel_and_no_flag_is_tested_twice():
    (op,) = load_text("""
op: double
dtypes: {T: [float32, int32]}
inputs: {x: "T[N]"}
outputs: {y: "T[N]"}
math: y[n] = x[n] + x[n]
grad: {wrt: [x]}
""")
    module = op_modules(with_gradient(op))["_cpu/double.py"]
    assert (module.count("def double_y("), module.count("plan.run_tiles(double_y,")) == (1, 2)
    assert module.count("wants_dx:") == 1


@pytest.mark.parametrize(
    ("value", "is_shared"),
    [
        ("x[n, c, s] + fill(x[n, c, s + 1], 0)", True),
        ("fill(x[n, c, s + 1], 0) / (N * C)", True),
        ("fill(x[n, c, s + 1], 0) / N", False),
        ("fill(x[n, c, s + 1], 0) * c", False),
        ("fill(x[n, c, s + 1], 0) * scale[c]", False),
        ("fill(x[n, c + 1, s + 1], 0)", False),
        ("sum(x[n, c2, s + s2])", False),
    ],
)
def test_a_layout_borrows_cuda_kernels_only_where_it_cannot_tell_rows_from_channels(value, is_shared):
    (op,) = load_text(f"""
op: f
dtypes: {{T: [float32]}}
inputs: {{x: "T[N, C, S]", scale: "T[C]"}}
outputs: {{y: "T[N, C, S]"}}
layouts: {{first: {{}}, last: {{x: "N, S, C", y: "N, S, C"}}}}
math: y[n, c, s] = {value}
""")
    module = op_modules([op])["_cuda/f.py"]
    assert ("schedule_last(plan, N=N * C, C=1, **_)" in module) == is_shared
    assert ("def f_y_first" in module) != is_shared
