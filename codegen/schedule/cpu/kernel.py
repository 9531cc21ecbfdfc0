"""A written body as a kernel: its parameters, what the schedule passes for each, and how much work it is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...ir.build import product, total
from ...ir.cost import cost
from ...ir.kinds import Kind
from ...ir.nodes import Const, Expr, Index, Role, reads, walk
from ...ir.printing import Binding
from ...ir.program import Statement
from ..access import domain, geometry_symbols, reads_of, reduced, written
from ..code import Line
from ..python import python
from .vectors import VectorBody

_STORE_COST = 2
_LEAST_COST = 5  # of an element: the second cache level delivers no faster
_LONG_CHAIN = 30  # in cost: with only two registers under way, the processor would wait on it
_MERGE_COST = 400  # of bringing a row's lanes together and waiting for the result


@dataclass(frozen=True)
class Kernel:
    parameters: list[str]
    keywords: list[str]  # for the parameters that the plan does not find by their names
    lines: list[Line]


def tile_bounds(body: VectorBody, indices: Sequence[Index]) -> dict[Index, tuple[str, str]]:
    return {
        index: (body.names.new(f"{index.name}_start"), body.names.new(f"{index.name}_stop"))
        for index in indices
    }


def kernel_of(
    body: VectorBody, bounds: Mapping[Index, tuple[str, str]], statements: Sequence[Statement]
) -> Kernel:
    limits = [name for pair in bounds.values() for name in pair]
    compiled = [name for name, value in body.constants.items() if name.isupper() or "plan.small(" in value]
    others = [name for name in body.constants if name not in compiled]
    compiled.sort(key=lambda name: name == "LANES")
    keywords = [
        f"{name}={value}"
        for name, value in body.keywords(body.names).items()
        if name != "LANES" and (value != f"_parts.{name}" or name in body.names.indices)
    ]
    parameters = body.parameters([*limits, *body.tensors, *others], geometry_symbols(statements), compiled)
    return Kernel(parameters, keywords, body.lines)


def _lane_dtypes(statements: Sequence[Statement]) -> list[str]:
    """The dtypes whose size decides how many lanes a vector has."""
    kinds = {node.kind for statement in statements for node in walk(*statement.exprs, written(statement))}
    accesses = [*reads_of(statements), *map(written, statements)]
    if Kind.FLOAT in kinds and Kind.COMPLEX not in kinds:
        return ["plan.real"]
    return list(
        dict.fromkeys(f"{a.tensor.name}.dtype" for a in accesses if a.tensor.role is not Role.TEMPORARY)
    ) or ["plan.real"]


def lanes_call(statements: Sequence[Statement]) -> str:
    """What gives the width of the vectors."""
    is_flat = all(len(domain(statement)) == 1 and not reduced(statement) for statement in statements)
    is_long = is_flat and sum(cost(expr) for s in statements for expr in s.exprs) >= _LONG_CHAIN
    # Finding a row that the data names costs more than a few vectors of it.
    has_named_rows = any(
        reads(*read.subscripts[:-1]) and isinstance(read.subscripts[-1], Index)
        for read in reads_of(statements)
    )
    wider = ["registers=4"] if is_long or has_named_rows else []
    return f"plan.lanes({', '.join([*_lane_dtypes(statements), *wider])})"


def work_of(statements: Sequence[Statement], merges_lanes: bool) -> str:
    """Roughly how many cycles the statements take, as a Python expression."""
    weights: dict[tuple[Expr, ...], int] = {}
    for statement in statements:
        extents = tuple(sorted((index.extent for index in domain(statement)), key=python))
        weights[extents] = weights.get(extents, 0) + sum(map(cost, statement.exprs)) + _STORE_COST
        if reduced(statement) and merges_lanes:
            rows = tuple(sorted((index.extent for index in statement.indices), key=python))
            weights[rows] = weights.get(rows, 0) + _MERGE_COST
    terms = total(product([Const(max(weight, _LEAST_COST)), *extents]) for extents, weight in weights.items())
    # Sixteen lanes take about a cycle for each vector instruction.
    return f"{python(terms, Binding.PRODUCT)} / 16"
