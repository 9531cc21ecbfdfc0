"""What the generated shape functions work on."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..wording import counted, shown

# An eighth of what int64 holds, so that a kernel may add up several such terms.
_LARGEST_TERM = 1 << 60
_MAX_BITS = 256  # of any value on the way: repeated squaring would soon fill all memory


class Sizes:
    """The symbols of one call, as attributes; `sizes["stride"]` is a keyword as the caller gave it.

    Assigning a symbol that already has a value checks it. No symbol starts with an underscore.
    """

    _keywords: Mapping[str, Any]
    _values: dict[str, Any]
    _origins: dict[str, str]
    _merged: list[tuple[Sequence[str], int, str]]

    def __init__(self, keywords: Mapping[str, Any]) -> None:
        vars(self).update(_keywords=keywords, _values={}, _origins={}, _merged=[])

    def __getitem__(self, keyword: str) -> Any:
        return self._keywords[keyword]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._values:
            # Only an absent input has this size, or a merged axis of size zero, which any size fits.
            define(self, name, 0, "an empty or absent input")
        return self._values[name]

    def __setattr__(self, name: str, value: Any) -> None:
        define(self, name, value, "the op")


def symbols(sizes: Sizes) -> dict[str, Any]:
    """All the values, once every merged axis has been split."""
    while sizes._merged:
        getattr(sizes, next(name for name in sizes._merged[0][0] if _known(sizes, name) is None))
    return sizes._values


def define(sizes: Sizes, name: str, value: Any, origin: str) -> None:
    if isinstance(value, int) and value.bit_length() > _MAX_BITS:
        raise ValueError(f"{origin} makes {name} {shown(value)}, too large for 64-bit indices")
    if name not in sizes._values:
        sizes._values[name], sizes._origins[name] = value, origin
        _split_merged_axes(sizes)
    elif (known := sizes._values[name]) != value:
        raise ValueError(f"{origin} makes {name} {value}, but {sizes._origins[name]} makes it {known}")


def define_axis(sizes: Sizes, factors: Sequence[str], size: int, origin: str) -> None:
    """Records an axis whose size is the product of these symbols and numbers."""
    if len(factors) == 1 and not factors[0].isdigit():
        define(sizes, factors[0], size, origin)
    else:
        sizes._merged.append((factors, size, origin))
        _split_merged_axes(sizes)


def _known(sizes: Sizes, factor: str) -> int | None:
    return int(factor) if factor.isdigit() else sizes._values.get(factor)


def _split_merged_axes(sizes: Sizes) -> None:
    for merged in sizes._merged:
        factors, size, origin = merged
        values = {factor: value for factor in factors if (value := _known(sizes, factor)) is not None}
        unknown = [factor for factor in factors if factor not in values]
        product = math.prod(values[factor] for factor in factors if factor in values)
        if len(unknown) > 1 or (unknown and product == size == 0):
            continue
        if not (product > 0 and size % product == 0 if unknown else product == size):
            known = ", ".join(f"{name} is {value}" for name, value in values.items() if not name.isdigit())
            expected = " * ".join(factors) + (f" where {known}" if known else "")
            raise ValueError(f"{origin} must be {expected}, but is {size}")
        sizes._merged.remove(merged)
        if unknown:
            define(sizes, unknown[0], size // product, origin)
        _split_merged_axes(sizes)
        return


def per_axis(sizes: Sizes, keyword: str, count: int) -> tuple[Any, ...]:
    value = sizes[keyword]
    if not isinstance(value, tuple):
        return (value,) * count
    if len(value) != count:
        expected = counted(count, "entry", "entries")
        raise ValueError(f"`{keyword}` must have {expected}, one for each axis, but is {shown(value)}")
    return value


def pads(padding: Any, length: int, window: int, stride: int, dilation: int) -> tuple[int, int]:
    """The units before and after one axis."""
    if isinstance(padding, tuple | list):
        return padding[0], padding[1]
    if not isinstance(padding, str):
        return padding, padding
    if padding == "valid":
        return 0, 0
    if stride < 1:
        raise ValueError(f"padding {padding!r} needs a stride of at least 1, but it is {stride}")
    positions = -(-length // stride)
    total = max(0, (positions - 1) * stride + (window - 1) * dilation + 1 - length)
    low = total // 2 if padding == "same" else total - total // 2
    return low, total - low


def require(*conditions: bool, otherwise: str) -> None:
    if not all(conditions):
        raise ValueError(otherwise)


def require_int64(sizes: Sizes, *products: str) -> None:
    """Refuses values for which a kernel's index arithmetic, whose largest terms these are, could overflow."""
    for product in products:
        factors = [int(name) if name.isdigit() else getattr(sizes, name) for name in product.split("*")]
        # A symbolic size is tested when the call runs.
        if math.prod(max(abs(f), 1) for f in factors if isinstance(f, int)) > _LARGEST_TERM:
            values = " * ".join(map(shown, factors))
            raise ValueError(f"{product.replace('*', ' * ')} is {values}, too large for 64-bit indices")
