"""Which statements share a kernel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from ...ir.nodes import Index, Tensor
from ...ir.program import Scatter, Statement
from ..access import domain, reads_of, reduced, tensors_read, window_indices, written
from ..fusion import small_first
from ..stage import Context


@dataclass(frozen=True, eq=False)
class Sweep:
    """One pass over memory: maps over the kept indices, around at most one loop of sibling reductions."""

    statements: list[Statement]

    @cached_property
    def main(self) -> Statement:
        return max(self.statements, key=lambda statement: len(domain(statement)))

    @cached_property
    def kept(self) -> set[Index]:
        return set(self.main.indices)

    @cached_property
    def reduced(self) -> set[Index]:
        return set(reduced(self.main))

    @cached_property
    def made(self) -> set[Tensor]:
        return {statement.target for statement in self.statements}

    @cached_property
    def needed(self) -> set[Tensor]:
        return set(tensors_read(self.statements))

    def takes(self, statement: Statement) -> bool:
        """Whether the statement can join it without bringing a second reduction."""
        if isinstance(self.main, Scatter) or isinstance(statement, Scatter):
            return False
        if set(statement.indices) != self.kept or not reads_own_elements([statement], self.statements):
            return False
        return not reduced(statement) or not self.reduced

    @cached_property
    def data(self) -> set[Tensor]:
        """What its loop reads."""
        reductions = [statement for statement in self.statements if reduced(statement)]
        return {
            read.tensor for read in reads_of(reductions) if not self.reduced.isdisjoint(read.free_indices)
        }


def after_loop(statements: Sequence[Statement]) -> set[Tensor]:
    """The targets of the reductions, and of whatever needs them."""
    late: set[Tensor] = set()
    for statement in statements:
        if reduced(statement) or not late.isdisjoint(tensors_read([statement])):
            late.add(statement.target)
    return late


def statements_of(sweeps: Sequence[Sweep]) -> list[Statement]:
    return [statement for sweep in sweeps for statement in sweep.statements]


def reads_own_elements(readers: Sequence[Statement], makers: Sequence[Statement]) -> bool:
    """Whether a thread that runs both has itself made each element that it reads of the makers' targets."""
    made = {maker.target: written(maker) for maker in makers}
    return all(made.get(read.tensor, read) is read for read in reads_of(readers))


def sweeps_of(statements: Sequence[Statement], context: Context) -> list[Sweep]:
    sweeps: list[Sweep] = []
    for statement in small_first(statements):
        needed = tensors_read([statement])
        makers = [place for place, sweep in enumerate(sweeps) if not sweep.made.isdisjoint(needed)]
        host = next((sweep for sweep in sweeps[max(makers, default=0) :] if sweep.takes(statement)), None)
        if host is None:
            sweeps.append(Sweep([statement]))
        else:
            sweeps[sweeps.index(host)] = Sweep([*host.statements, statement])
    # Reductions that read the same data have the first claim to one loop.
    for must_share in (True, False):
        while joined := next(_joinings(sweeps, context, must_share), None):
            sweeps = joined
    return sweeps


def _joinings(sweeps: list[Sweep], context: Context, must_share: bool) -> Iterator[list[Sweep]]:
    """Each way to make one sweep of two."""
    for i, first in enumerate(sweeps):
        # Whatever lies between the two goes after, if it needs the first, and otherwise before.
        before: list[Sweep] = []
        after: list[Sweep] = []
        late: set[Tensor] = set()
        for j, second in enumerate(sweeps[i + 1 :] if first.reduced else [], i + 1):
            shares = not (must_share and first.data.isdisjoint(second.data))
            is_free = late.isdisjoint(second.needed)
            if shares and is_free and _are_siblings(first, second, context):
                yield [*sweeps[:i], *before, Sweep(statements_of([first, second])), *after, *sweeps[j + 1 :]]
            if is_free and first.made.isdisjoint(second.needed):
                before.append(second)
            else:
                after.append(second)
                late |= second.made


def _are_siblings(first: Sweep, second: Sweep, context: Context) -> bool:
    if first.reduced != second.reduced:
        return False
    both = statements_of([first, second])
    smaller, larger = sorted((first, second), key=lambda sweep: len(sweep.kept))
    # A reduction that reads no data, such as a window's count, is cheap to repeat for each of its users.
    is_count = not smaller.data and not any(
        context.is_needed_outside(s.target, both) for s in smaller.statements
    )
    return (
        (first.kept == second.kept or (is_count and smaller.kept < larger.kept))
        and reads_own_elements(second.statements, first.statements)
        and after_loop(both).isdisjoint(tensors_read(statement for statement in both if reduced(statement)))
    )


def chains_of(sweeps: Sequence[Sweep]) -> list[list[Sweep]]:
    """Gathers the sweeps that go over the same rows one after another, as those of a softmax do."""
    waiting, chains = list(sweeps), []
    while waiting:
        chain = [waiting.pop(0)]
        passed_over: set[Tensor] = set()
        for sweep in list(waiting):
            if passed_over.isdisjoint(sweep.needed) and _continues(chain, sweep):
                chain.append(sweep)
                waiting.remove(sweep)
            else:
                passed_over |= sweep.made
        chains.append(chain)
    return chains


def _continues(chain: Sequence[Sweep], sweep: Sweep) -> bool:
    first, earlier = chain[0], statements_of(chain)
    none: set[Index] = set()
    forms = (first.kept, first.reduced), (first.kept, none), (first.kept | first.reduced, none)
    return (
        bool(first.reduced)
        and not window_indices(first.main)
        and not isinstance(sweep.main, Scatter)
        and all((set(s.indices), set(reduced(s))) in forms for s in (*earlier, *sweep.statements))
        and any(not each.made.isdisjoint(sweep.needed) for each in chain)
        and reads_own_elements(sweep.statements, earlier)
    )
