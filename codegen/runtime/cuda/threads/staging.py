"""Splits a kernel's values into their *form*, which is compiled in, and their run-time items."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from ...common.trees import map_tree
from .machine import DType, Item, is_constant
from .tiles import Tile


def _map_items(value: Any, function: Callable[[Item, DType], Item]) -> Any:
    def changed(tile: Tile) -> Tile:
        items = (item if is_constant(item) else function(item, tile.dtype) for item in tile.items)
        return replace(tile, items=tuple(items))

    return map_tree(Tile, changed, value)


def take_apart(value: Any) -> tuple[Any, list[tuple[Item, DType]]]:
    """The form, in which None stands for each run-time item, and those items."""
    found: list[tuple[Item, DType]] = []
    return _map_items(value, lambda item, dtype: found.append((item, dtype))), found


def put_together(form: Any, items: Iterable[Item]) -> Any:
    remaining = iter(items)
    return _map_items(form, lambda _item, _dtype: next(remaining))
