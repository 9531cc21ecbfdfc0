"""Sums about a centre that the same pass over memory is still finding, such as a variance about the mean.

Down columns the data cannot stay in cache for a second pass. So each block of rows is measured from its own
mean while it is in cache, and the blocks are moved to the true centre at the end, in float64.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from ...ir.build import select
from ...ir.cost import is_flag
from ...ir.kinds import Kind
from ...ir.nodes import FALSE, TRUE, Call, Expr, Read, Reduce, Role, Symbol, Tensor, reads, substitute, walk
from ...ir.program import Assign, Program, Statement
from ...ir.simplify import simplify
from ...passes.tidy import keep_demanded
from ..access import domain, is_column_reduction, reduced
from ..code import Names
from ..fusion import Group, fuse


@dataclass(frozen=True)
class Centred:
    """`sum(weight * (term - centre))`, or with no weight `sum((term - centre) ** 2)`."""

    term: Expr
    centre: Expr
    weight: Expr | None
    total: Statement  # of the terms

    @property
    def op(self) -> str:
        return "squares" if self.weight is None else "offsets"


def centred(statement: Statement, earlier: Sequence[Statement]) -> Centred | None:
    """The statement in that form, if only its centre needs the results of the `earlier` ones."""
    made = {each.target for each in earlier}
    match statement.value:
        case Reduce("sum", over, Call("mul", factors), where) if where is TRUE and statement.indices:
            pass
        case _:
            return None
    for weight, offset in (factors, factors[::-1]):
        match offset:
            case Call("sub", (term, centre)) if term.kind is Kind.FLOAT and weight.kind <= Kind.FLOAT:
                total = next(
                    (each for each in earlier if each.value is Reduce("sum", over, term, TRUE)), None
                )
                is_late = _needs(centre, made) and set(over).isdisjoint(centre.free_indices)
                if total and is_late and not _needs(term, made):
                    if weight is offset:
                        return Centred(term, centre, None, total)
                    if not _needs(weight, made):
                        return Centred(term, centre, weight, total)
    return None


def _needs(expr: Expr, tensors: Collection[Tensor]) -> bool:
    # By name, since each group merges the axes of its tensors in its own way.
    return not {read.tensor.name for read in reads(expr)}.isdisjoint(tensor.name for tensor in tensors)


def _fits(statement: Statement, earlier: Sequence[Statement]) -> bool:
    """Whether a column reduction can be in the same pass as the earlier statements."""
    return not _needs(statement.value, [s.target for s in earlier]) or bool(centred(statement, earlier))


def _are_siblings(first: Statement, second: Statement) -> bool:
    is_alike = (first.indices, domain(first)) == (second.indices, domain(second))
    return is_alike and is_column_reduction(first) and is_column_reduction(second)


def joined(groups: Sequence[Group]) -> list[Group]:
    """Makes one pass of neighbouring ones down the same columns, where they can be."""
    result: list[Group] = []
    for group in groups:
        earlier = result[-1].statements if result else []
        reductions = [statement for statement in group.statements if reduced(statement)]
        is_sibling = bool(earlier) and _are_siblings(earlier[0], group.statements[0])
        if is_sibling and all(_fits(statement, earlier) for statement in reductions):
            result[-1] = Group(group.loops, [*earlier, *group.statements])
        else:
            result.append(group)
    return result


def gathered_early(first: Group, between: Sequence[Group], second: Group) -> dict[Statement, Centred]:
    """The sums of a second pass, if the first can gather them all while other stages find their centres."""
    earlier = [statement for group in (first, *between) for statement in group.statements]
    forms = {s: centred(s, earlier) for s in second.statements if reduced(s)}
    found = {s: form for s, form in forms.items() if form and form.total in first.statements}
    is_whole = _are_siblings(first.statements[0], second.statements[0]) and len(found) == len(forms)
    return found if is_whole and all(form.total.when is TRUE for form in found.values()) else {}


def split_by_flags(program: Program) -> Program:
    """Gives a pass's sums twins in the pass before, if one flag is all that keeps them from joining it."""
    passes, names = joined(fuse(program.statements, is_top=True)), Names(program.statements)
    changes: dict[Tensor, list[Statement]] = {}
    for before, group in zip(passes, passes[1:], strict=False):
        sums = [statement for statement in group.statements if reduced(statement)]
        if not _are_siblings(before.statements[0], group.statements[0]):
            continue
        for flag in _flags(sums):
            twins = [replace(s, value=simplify(substitute(s.value, {flag: FALSE}))) for s in sums]
            if all(reduced(twin) and _fits(twin, before.statements) for twin in twins):
                changes |= {
                    s.target: _split(s, twin, flag, names) for s, twin in zip(sums, twins, strict=True)
                }
                break
    statements = (new for old in program.statements for new in changes.get(old.target, [old]))
    return keep_demanded(replace(program, statements=tuple(statements))) if changes else program


def _flags(statements: Sequence[Statement]) -> Iterator[Expr]:
    nodes = walk(*(statement.value for statement in statements))
    return (node for node in nodes if isinstance(node, Symbol) and is_flag(node))


def _split(statement: Statement, twin: Statement, flag: Expr, names: Names) -> list[Statement]:
    target, indices = statement.target, statement.indices
    early, late = (
        Assign(
            Tensor(names.new(f"{target.name}_{stem}"), target.kind, target.dims, Role.TEMPORARY),
            indices,
            value,
        )
        for stem, value in (("early", twin.value), ("late", statement.value))
    )
    chosen = select(flag, Read(late.target, indices), Read(early.target, indices))
    return [early, late, replace(statement, value=chosen)]
