"""Puts the values of map temporaries where they are read."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ..ir.cost import is_switch
from ..ir.nodes import Expr, Read, depth, reads
from ..ir.program import Assign, Program, Statement
from .placement import is_expensive, is_trivial, loop_nest, store_unless, too_cheap_to_store
from .statements import (
    Names,
    element,
    is_map,
    is_temporary,
    loop_indices,
    replace_reads,
    temporary,
    tensors_read,
    transform,
    value_at,
    with_statements,
)

# Inlining stops before an expression nests deeper than this: Python's own parser has a limit.
DEEPEST = 60


def inline_where(program: Program, wanted: Callable[[Assign, list[Statement]], bool]) -> Program:
    """Goes from last to first, so that `wanted` sees a temporary's consumers as they will stay."""
    kept = dict(enumerate(program.statements))
    inputs = {position: set(tensors_read(*statement.exprs)) for position, statement in kept.items()}
    for position, producer in reversed(list(kept.items())):
        if not (isinstance(producer, Assign) and is_temporary(producer) and is_map(producer)):
            continue
        consumers = [later for later in kept if producer.target in inputs[later]]
        if not consumers or wanted(producer, [kept[later] for later in consumers]):
            put_in = partial(replace_reads, replacements={producer.target: partial(value_at, producer)})
            for later in consumers:
                kept[later] = transform(kept[later], put_in)
                inputs[later] |= inputs[position]
            del kept[position]
    return with_statements(program, kept.values())


def inline_maps(program: Program) -> Program:
    """Inlines each map that would not be computed many times over, or is too cheap for that to matter."""
    return inline_where(_expose_trivial_arms(program), _pays)


def inline_copies(program: Program) -> Program:
    return inline_where(program, lambda producer, _: isinstance(producer.value, Read))


def _pays(producer: Assign, consumers: list[Statement]) -> bool:
    is_cheap = all(too_cheap_to_store(consumer)(producer.value) for consumer in consumers)
    if is_cheap and depth(producer.value) <= DEEPEST // 4:
        return True
    # Where some flags make it cheap, only its dear arms will be stored.
    shared = len({loop_nest(consumer) for consumer in consumers}) > 1
    return is_read_once(producer, consumers) and not (shared and is_expensive(producer.value, cheapest=True))


def is_read_once(producer: Assign, consumers: list[Statement]) -> bool:
    """Whether each consumer would evaluate each element about once, and is not too deep to take it in."""
    for consumer in consumers:
        first, *others = (read for read in reads(*consumer.exprs) if read.tensor is producer.target)
        if others or is_repeated(first, consumer):
            return False
    return depth(producer.value) + depth(*(e for consumer in consumers for e in consumer.exprs)) <= DEEPEST


def is_repeated(read: Read, consumer: Statement) -> bool:
    """Whether the statement meets one element many times: through a broadcast, a contraction or a window."""
    moving = {subscript for subscript in read.subscripts if subscript.free_indices}
    return min(len(moving), len(read.free_indices)) < len(loop_indices(consumer))


def _expose_trivial_arms(program: Program) -> Program:
    """Splits `t = where(flag, trivial, dear)` into a trivial switch and a temporary for the dear arm."""
    names = Names(program)
    statements: list[Statement] = []
    for statement in program.statements:
        value = statement.value
        partly_trivial = is_switch(value) and is_trivial(value, cheapest=True)
        if isinstance(statement, Assign) and is_temporary(statement) and partly_trivial:
            store = partial(_store_arm, statement, names, statements)
            statement = replace(statement, value=store_unless(is_trivial, value, store))
        statements.append(statement)
    return with_statements(program, statements)


def _store_arm(owner: Assign, names: Names, statements: list[Statement], arm: Expr) -> Expr:
    stored = temporary(names.fresh(f"{owner.target.name}_computed"), owner.indices, arm, owner.source)
    statements.append(stored)
    return element(stored)
