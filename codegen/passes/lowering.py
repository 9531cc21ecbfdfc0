"""From a program as its spec means it to the normal form that schedules take."""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from ..ir.build import as_kind, select
from ..ir.kinds import Kind
from ..ir.nodes import Call, Const, Expr, Tensor, call, rewrite
from ..ir.program import Program
from .checks import make_checks
from .guards import guard_scatters, make_guards_explicit
from .hoisting import hoist_repeated, share_expensive
from .inlining import inline_copies, inline_maps, inline_where
from .lowered import Lowered
from .products import group_factors
from .reductions import detach_outputs, extract_reductions, scatter_aside
from .statements import transform, with_statements
from .tidy import (
    distinguish_indices,
    follow_memory_order,
    keep_demanded,
    merge_temporaries,
    order_statements,
    simplify_statements,
)


def lower(program: Program) -> Lowered:
    guarded = make_guards_explicit(program)
    # A check writes nothing of the caller's, so it cannot read even an integer update back in place.
    main, checked = (
        detach_outputs(extract_reductions(scatter_aside(guarded, integers=aside))) for aside in (False, True)
    )
    return Lowered(normalize(guard_scatters(replace(main, bounds=()))), make_checks(checked, normalize))


def normalize(program: Program) -> Program:
    """The program has explicit guards, and reads none of its outputs."""
    for step in (
        simplify_statements,
        _values_only,
        extract_reductions,
        merge_temporaries,
        inline_maps,
        simplify_statements,
        extract_reductions,
        merge_temporaries,
        group_factors,
        hoist_repeated,
        merge_temporaries,
        inline_maps,
        share_expensive,
        inline_copies,
        merge_temporaries,
        follow_memory_order,
        distinguish_indices,
        finish,
    ):
        program = step(program)
    return program


def finish(program: Program) -> Program:
    return order_statements(keep_demanded(program))


def inline(program: Program, tensors: Collection[Tensor]) -> Program:
    """Inlines these map temporaries of a program in normal form, which it stays in."""
    return keep_demanded(inline_where(program, lambda producer, _: producer.target in tensors))


def _plain(node: Expr) -> Expr | None:
    match node:
        case Call("stop_gradient", (value,)):
            return value
        case Call("pow", (base, Const(0.5 | -0.5 as exponent))) if node.kind is Kind.FLOAT:
            # Unlike a root, the power has no sign at -0 and is a number at -inf.
            base = as_kind(base, Kind.FLOAT)
            root = call("abs", call("sqrt" if exponent > 0 else "rsqrt", base))
            return select(call("eq", base, -math.inf), math.inf if exponent > 0 else 0.0, root)
    return None


def _values_only(program: Program) -> Program:
    """Rewrites that are right for values but not for gradients."""
    return with_statements(program, (transform(s, partial(rewrite, rule=_plain)) for s in program.statements))
