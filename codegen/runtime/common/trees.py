"""Values in a kernel are trees: tuples and frozen dataclasses, whose leaves are known only when it runs.

Everything else in a tree, such as a dtype or a number of lanes, is compiled in.
"""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any


def map_tree(leaf: Any, function: Callable[[Any], Any], tree: Any) -> Any:
    """The tree with each instance of `leaf` replaced."""
    if isinstance(tree, leaf):
        return function(tree)
    if isinstance(tree, tuple):
        return tuple(map_tree(leaf, function, item) for item in tree)
    if is_dataclass(tree) and not isinstance(tree, type):
        return replace(
            tree, **{f.name: map_tree(leaf, function, getattr(tree, f.name)) for f in fields(tree)}
        )
    return tree
