"""Finds a way to run a call on a transposed view without copying it."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from . import axes
from .binding import Binding, Given, bind
from .signature import Instance, Signature
from .strides import inverse, is_dense, permuted

# For each argument that is seen otherwise, how to transpose the caller's array into the kernel's.
Orders: TypeAlias = dict[str, tuple[int, ...]]


def holds_dense(found: Given, order: tuple[int, ...] | None = None) -> bool:
    """Whether the argument is an array that, transposed by `order`, a kernel can take as it is."""
    if found.shape is None or found.dtype is None or not found.dtype.isnative:
        return False
    order = order or tuple(range(len(found.shape)))
    return is_dense(permuted(found.shape, order), permuted(found.strides, order), found.dtype.itemsize)


def in_memory_order(
    signature: Signature, binding: Binding, given: Mapping[str, Given], keywords: Mapping[str, Any]
) -> tuple[Binding, Orders]:
    """An equivalent call whose first array is dense, or else the call as it is. Later arrays break ties.

    So a gradient follows its `x` when `dy` is dense in no order, as that of a sum is, or in several.
    """
    arrays = {name: found for name, found in given.items() if found.strides}
    others = {name: found for name, found in arrays.items() if not holds_dense(found)}
    if not others:
        return binding, {}
    options: list[tuple[Orders, dict[str, Any]]] = [({}, {}), *_other_layouts(signature, binding)]
    options += [option for name, found in others.items() for option in _dealt_anew(binding, name, found)]
    orders, changes = max(
        options,
        key=lambda option: [holds_dense(found, option[0].get(name)) for name, found in arrays.items()],
    )
    if not orders:
        return binding, {}
    seen = {name: _transposed(found, orders.get(name)) for name, found in given.items()}
    return bind(signature, seen, {**keywords, **changes}), orders


def _transposed(found: Given, order: tuple[int, ...] | None) -> Given:
    return found._replace(shape=permuted(found.shape, order)) if found.shape and order else found


def _other_layouts(signature: Signature, binding: Binding) -> Iterator[tuple[Orders, dict[str, Any]]]:
    current = binding.instance
    if current.places:  # an axis attribute counts in the caller's layout
        return
    for other in signature.instances:
        if other is not current and (other.rank, other.kinds) == (current.rank, current.kinds):
            orders = {name: _between(current, other, name, binding.lengths) for name in binding.shapes}
            yield orders, {"layout": other.layout}


def _between(current: Instance, other: Instance, name: str, lengths: Mapping[str, int]) -> tuple[int, ...]:
    spans = list(axes.spans(current.axes[name], lengths))
    unmoved = tuple(range(len(spans)))
    declared = permuted(spans, inverse(current.orders.get(name, unmoved)))
    return tuple(axis for span in permuted(declared, other.orders.get(name, unmoved)) for axis in span)


def _dealt_anew(binding: Binding, name: str, first: Given) -> Iterator[tuple[Orders, dict[str, Any]]]:
    """Sorts the axes by stride, where the math allows it. Only an axis attribute lets a named axis move."""
    instance = binding.instance
    declaration = instance.axes[name]
    if not instance.any_order or not any(axis.group for axis in axes.parse(declaration)):
        return
    order = tuple(sorted(range(len(first.strides)), key=lambda axis: -first.strides[axis]))
    spans = list(axes.spans(declaration, binding.lengths))
    named = {
        index: order.index(spans[index].start)
        for index, axis in enumerate(axes.parse(declaration))
        if not axis.group
    }
    if any(instance.axes[owner] != declaration for owner, _ in instance.places.values()):
        return
    changes = {keyword: named[index] for keyword, (_, index) in instance.places.items()}
    try:
        lengths = axes.group_lengths(instance, {name: order}, changes)
    except ValueError:
        return
    spans = list(axes.spans(declaration, lengths))
    if all(spans[index].start == position for index, position in named.items()):
        yield {other: order for other in binding.shapes if instance.axes[other] == declaration}, changes
