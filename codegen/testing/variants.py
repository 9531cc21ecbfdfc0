"""The combinations of dtype, layout, rank and flags that an op is tested in. Each costs a compilation."""

import itertools
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..ir.nodes import Reduce, walk
from ..spec.model import Op

# Past this many combinations of flags, each value is still tested, but not with all the others.
MAX_FLAG_COMBINATIONS = 32
MAX_FORMS = 256  # likewise, of dtypes, layouts and ranks
# How many variants of a gradient a quick test run compiles, and the fewest of a forward op.
QUICK_VARIANTS = 2


@dataclass(frozen=True)
class Variant:
    dtypes: Mapping[str, str] = field(default_factory=dict)  # by dtype variable
    attributes: Mapping[str, Any] = field(default_factory=dict)  # the layout, choices and bools
    given: tuple[str, ...] = ()  # the optional inputs that are passed
    rank: int | None = None
    seed: int = 0  # picks the windows and strides, the shapes and the data

    def __str__(self) -> str:
        flags = [f"{name}={value}" for name, value in self.attributes.items()]
        numbers = [f"{name}{value}" for name, value in (("rank", self.rank), ("seed", self.seed)) if value]
        return "-".join([*self.dtypes.values(), *flags, *self.given, *numbers]) or "plain"


def _combinations(options: Sequence[Sequence[Any]], most: int) -> list[tuple[Any, ...]]:
    """As few combinations as show every value, then the rest of the options' product, up to `most`."""
    longest = max(map(len, options), default=1)
    covering = [tuple(values[i % len(values)] for values in options) for i in range(longest)]
    others = (values for values in itertools.product(*options) if values not in covering)
    return [*covering, *itertools.islice(others, max(0, most - longest))]


def _rotated(op: Op, values: Sequence[Any], first: Any) -> list[Any]:
    """`first`, then the rest in an order that differs from op to op, so that quick runs share them out."""
    rest = [value for value in values if value != first]
    turn = zlib.crc32(op.name.encode()) % max(len(rest), 1)
    return [value for value in values if value == first] + rest[turn:] + rest[:turn]


def variants(op: Op, device: str) -> list[Variant]:
    """Every dtype in every layout and rank, and every combination of flags; the most different first."""
    narrowed = op.devices[device]
    dtypes = {
        v.name: _rotated(op, narrowed.get(v.name, v.allowed), "float32") for v in op.dtypes if v.allowed
    }
    layouts = [{"layout": aliases[0]} for aliases in op.layouts] or [{}]
    ranks = list(dict.fromkeys(instance.rank for instance in op.instances))
    ranks = _rotated(op, ranks, 2) if len(ranks) > 1 else [None]
    forms = _combinations([layouts, ranks, *dtypes.values()], MAX_FORMS)

    flags = {
        a.name: _rotated(op, a.choices or (True, False), a.default)
        for a in op.attributes
        if a.type in ("choice", "bool")
    }
    optional = [argument.name for argument in op.inputs if argument.optional]
    options = [*flags.values(), *[(True, False)] * len(optional)]
    settings = _combinations(options, MAX_FLAG_COMBINATIONS)

    found = []
    for i in range(max(len(forms), len(settings))):
        (layout, rank, *chosen), setting = forms[i % len(forms)], settings[i % len(settings)]
        found.append(
            Variant(
                dict(zip(dtypes, chosen, strict=True)),
                layout | dict(zip(flags, setting, strict=False)),
                tuple(itertools.compress(optional, setting[len(flags) :])),
                rank,
            )
        )
    return found


def quick_count(op: Op) -> int:
    """Enough variants for every layout and choice; for a map, which compiles fast, every dtype and rank."""
    counts = [QUICK_VARIANTS, len(op.layouts), *(len(attribute.choices) for attribute in op.attributes)]
    if not any(isinstance(node, Reduce) for node in walk(*op.instances[0].program.exprs)):
        counts += [len({i.rank for i in op.instances}), *(len(variable.allowed) for variable in op.dtypes)]
    return max(counts)


def quick_first(count: int, listed: Sequence[Variant]) -> list[Any]:
    """Parameters for pytest, of which all but the first `count` are marked `full`."""
    import pytest  # generating tests does not need it

    return [
        pytest.param(variant, id=str(variant), marks=[pytest.mark.full] if number >= count else [])
        for number, variant in enumerate(listed)
    ]
