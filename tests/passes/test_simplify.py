"""Expression rewrites: a table of cases, and fuzzing against plain integers."""

import itertools
import operator
import random

import pytest

from opsmith.ir.affine import affine, flat_offset, split
from opsmith.ir.build import all_of, any_of, negation, select
from opsmith.ir.cost import cost
from opsmith.ir.kinds import Kind
from opsmith.ir.logic import either, given
from opsmith.ir.nodes import Call, Const, Index, Read, Role, Symbol, Tensor, call, walk
from opsmith.ir.printing import Printer
from opsmith.ir.ranges import Facts, extremes
from opsmith.ir.simplify import simplify

N, B, s = (Symbol(name, Kind.INDEX) for name in "NBs")
i, b = Index("i", N), Index("b", B)
f, g = Symbol("f", Kind.BOOL), Symbol("g", Kind.BOOL)
x, y = (Read(Tensor(name, Kind.FLOAT, (N,), Role.INPUT), (i,)) for name in "xy")
show = Printer()


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        ((i + 1) * s - s - 0, "i * s"),
        (1 - i + 2 * i - N, "i - N + 1"),
        (call("floordiv", i * B + b, B), "i"),
        (call("mod", i * B + b, B), "b"),
        (call("floordiv", 2 * i + 5, 2), "i + 2"),
        (call("floordiv", i * s, s), "i * s // s"),  # s may be 0
        (call("inside", N - 1 - i, N), "True"),
        (call("inside", i + 1, N), "0 <= i + 1 < N"),
        (call("inside", call("minimum", call("maximum", i - 1, 0), N - 1), N), "True"),
        (call("inside", call("mod", i + s, N), N), "True"),
        (call("inside", call("floordiv", i, 4), call("floordiv", N + 3, 4)), "True"),
        (call("pow", x - y, 2), "(x[i] - y[i]) * (x[i] - y[i])"),
        (call("pow", x, -1), "1.0 / x[i]"),
        (x / 4, "x[i] * 0.25"),
        (x / 3, "x[i] / 3"),
        (x * 0, "x[i] * 0"),  # NaN and infinity
        (x - x, "x[i] - x[i]"),
        ((x - y) * 2, "(x[i] - y[i]) * 2"),
        (negation(call("lt", x, y)), "not x[i] < y[i]"),
        (select(f, select(f, x, y), y), "where(f, x[i], y[i])"),
        (select(all_of([f, call("gt", x, 0)]), x, y), "where(f, where(x[i] > 0, x[i], y[i]), y[i])"),
        (any_of([f, call("gt", x, 0)]), "where(f, True, x[i] > 0)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_simplify(expr, expected):
    assert show(simplify(expr)) == expected


def test_a_condition_loses_the_tests_that_are_settled_and_keeps_its_meaning():
    flags, draw = [Symbol(name, Kind.BOOL) for name in "abcd"], random.Random(0)

    def condition(depth):
        if depth == 0:
            return draw.choice([*flags, *map(negation, flags)])
        return draw.choice([all_of, any_of])([condition(depth - 1), condition(draw.randrange(depth))])

    assert given(any_of([f, g]), all_of([flags[0], any_of([g, f])])) is flags[0]
    for known, full in ((condition(2), condition(3)) for _ in range(200)):
        short = given(known, full)
        for values in itertools.product([False, True], repeat=len(flags)):
            scope = dict(zip("abcd", values, strict=True))
            assert not eval(show(known), scope) or eval(show(short), scope) == eval(show(full), scope)


def test_a_folded_choice_keeps_its_kind():
    assert simplify(call("where", False, x, 0)) is Const(0.0)


def test_facts_settle_signs():
    facts = Facts().given([call("ge", s, 1)])
    assert show(simplify(call("floordiv", i * s, s), facts)) == "i"


def test_affine_parts():
    linear = affine((i + 1) * s - b * 2)
    assert {index.name: show(slope) for index, slope in linear.terms.items()} == {"i": "s", "b": "-2"}
    assert show(linear.offset) == "s"
    assert affine(i * b) is None
    assert [show(part) for part in split(i * s + call("mod", b, 2), i)] == ["s", "b % 2"]
    assert split(i + call("mod", i, 2), i) is None
    assert (
        show(flat_offset(Read(Tensor("t", Kind.FLOAT, (N, B, s), Role.INPUT), (i, b, i))))
        == "(i * B + b) * s + i"
    )


def test_a_switch_costs_what_one_arm_does():
    dear = call("exp", x)
    assert cost(select(f, dear, y)) == cost(dear)
    assert cost(select(f, dear, y), cheapest=True) == cost(y)
    assert cost(dear * dear) == cost(dear) + 1


PLAIN = {
    **{
        name: getattr(operator, name)
        for name in ("add", "sub", "mul", "neg", "abs", "lt", "le", "gt", "ge", "eq", "ne")
    },
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "minimum": min,
    "maximum": max,
    "inside": lambda position, size: 0 <= position < size,
    "divisible": lambda a, b: b != 0 and a % b == 0,
    "and": lambda a, b: a and b,
    "or": lambda a, b: a or b,
    "not": operator.not_,
    "where": lambda test, a, b: a if test else b,
}


def plain(expr, values):
    values = dict(values)
    for node in walk(expr):
        if isinstance(node, Call):
            values[node] = PLAIN[node.function](*(values[arg] for arg in node.args))
        elif isinstance(node, Const):
            values[node] = node.value
    return values[expr]


def random_integer(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice([i, i, b, N, B, s, Const(rng.randint(-2, 4))])
    function = rng.choice(
        ["add", "add", "sub", "mul", "floordiv", "mod", "minimum", "maximum", "neg", "abs", "where"]
    )
    if function == "where":
        return call(
            function, random_test(rng, depth - 1), *(random_integer(rng, depth - 1) for _ in range(2))
        )
    if function in ("neg", "abs"):
        return call(function, random_integer(rng, depth - 1))
    return call(function, random_integer(rng, depth - 1), random_integer(rng, rng.randrange(depth)))


def random_test(rng, depth):
    function = rng.choice(["lt", "le", "gt", "ge", "eq", "ne", "inside", "inside", "divisible"])
    return call(function, random_integer(rng, depth), random_integer(rng, rng.randint(0, depth)))


POINTS = [
    {N: size, B: block, s: step, i: position, b: lane}
    for size, block, step in itertools.product((1, 4), (1, 3), (-2, 0, 1, 3))
    for position in range(size)
    for lane in range(block)
]


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(2, 60))]
)
def test_index_arithmetic_against_plain_integers(seed):
    rng = random.Random(seed)
    for _ in range(150):
        expr = rng.choice([random_integer, random_test])(rng, 3)
        simple = simplify(expr)
        ends = extremes(expr) if expr.kind is Kind.INDEX else None
        linear = affine(expr) if expr.kind is Kind.INDEX else None
        for point in POINTS:
            value = plain(expr, point)
            assert plain(simple, point) == value, f"{show(expr)} is not {show(simple)}"
            assert ends is None or plain(ends[0], point) <= value <= plain(ends[1], point), show(expr)
            assert linear is None or plain(linear.expr(), point) == value, show(expr)


def test_conditions_against_truth_tables():
    rng, flags = random.Random(0), [Symbol(name, Kind.BOOL) for name in "pqrs"]

    def condition(depth):
        function = rng.choice(["and", "or", "not", "where"])
        operands = {"not": 1, "where": 3}.get(function, 2)
        return (
            call(function, *(condition(depth - 1) for _ in range(operands))) if depth else rng.choice(flags)
        )

    for _ in range(80):
        first, second = condition(3), condition(2)
        for row in itertools.product((False, True), repeat=len(flags)):
            values = dict(zip(flags, row, strict=True))
            assert plain(either([first, second]), values) == (plain(first, values) or plain(second, values))
            assert plain(simplify(first), values) == plain(first, values)


def test_alternatives_are_written_briefly():
    assert show(either([all_of([f, g]), all_of([f, negation(g)])])) == "f"
    assert show(either([f, all_of([negation(f), g])])) == "f or g"
