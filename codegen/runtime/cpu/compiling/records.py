"""Trees whose leaves are LLVM values, and branches that give them."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from llvmlite import ir

from ...common.trees import map_tree
from .emit import builder

Tree = TypeVar("Tree")


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Replaces each LLVM value or type in the tree."""
    return map_tree(ir.Value | ir.Type, function, tree)


def leaves(tree: object) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def with_leaves(tree: Tree, new: Iterator[Any]) -> Tree:
    rebuilt: Tree = map_leaves(lambda _: next(new), tree)
    return rebuilt


def branch(condition: ir.Value, usual: Callable[[], Tree], otherwise: Callable[[], Tree]) -> Tree:
    """Emits an if/else whose arms give trees of one shape, and lays it out for the first arm."""
    if isinstance(condition, ir.Constant):
        return usual() if condition.constant else otherwise()
    build = builder()
    arms = []
    with build.if_else(condition, likely=True) as blocks:
        for block, arm in zip(blocks, (usual, otherwise), strict=True):
            with block:
                tree = arm()
                arms.append((leaves(tree), build.block))
    merged = [build.phi(leaf.type) for leaf in arms[0][0]]
    for values, block in arms:
        for phi, value in zip(merged, values, strict=True):
            phi.add_incoming(value, block)
    return with_leaves(tree, iter(merged))
