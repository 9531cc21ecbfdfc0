"""The vocabulary of generated CPU kernels."""

from math import inf, nan

from .mathlib import (
    cos,
    erf,
    erfc,
    exp,
    expm1,
    floor,
    gaussian,
    log,
    log1p,
    power,
    rsqrt,
    sigmoid,
    sin,
    sqrt,
    tanh,
)
from .vectors.cycles import advance, cycle, cyclic
from .vectors.edges import clamped, wrapped
from .vectors.lanes import divisible, fork, in_use, inside, lanes, quotient_inside, ramp, spans
from .vectors.memory import (
    add_each,
    add_to,
    clear,
    fetch_ahead,
    load,
    move,
    peek,
    prefetch,
    repeat,
    skew,
    spread,
    store,
)
from .vectors.reductions import (
    about,
    accumulate,
    across_lanes,
    any_not_finite,
    centred,
    finite_or,
    merge,
    one_block,
    per_lane,
    reduction,
    search,
    suspend,
)
from .vectors.turning import turn_rows
from .vectors.values import absolute, cast, is_position, to_index, where
from .vectors.vector import fma, maximum, minimum, unfused_sum

__all__ = [
    "about", "absolute", "accumulate", "across_lanes", "add_each", "add_to", "advance", "any_not_finite",
    "cast", "centred", "clamped", "clear", "cos", "cycle", "cyclic", "divisible", "erf", "erfc", "exp",
    "expm1", "fetch_ahead", "finite_or", "floor", "fma", "fork", "gaussian", "in_use", "inf", "inside",
    "is_position", "lanes", "load", "log", "log1p", "maximum", "merge", "minimum", "move", "nan", "one_block",
    "peek", "per_lane", "power", "prefetch", "quotient_inside", "ramp", "reduction", "repeat", "rsqrt",
    "search", "sigmoid", "sin", "skew", "spans", "spread", "sqrt", "store", "suspend", "tanh", "to_index",
    "turn_rows", "unfused_sum", "where", "wrapped",
]  # fmt: skip
