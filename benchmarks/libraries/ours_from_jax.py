"""Opsmith's ops under `jax.jit`."""

from ..case import Case
from . import Call, jax_jit, ours


def load(case: Case) -> Call:
    op, keywords = ours.operation(case), ours.keywords(case)
    return jax_jit.jitted(case, lambda *inputs: ours.as_tuple(op(*inputs, **keywords)))
