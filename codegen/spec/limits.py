"""Limits on a spec, far above real use. Past one, the spec is refused."""

import ast
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from ..errors import refusal
from ..ir import work
from ..ir.program import Source

FILE_BYTES = 1 << 20
YAML_DEPTH = 32
YAML_VALUES = 200_000  # in one document, with its aliases expanded
CODE_CHARACTERS = 32_768  # of one `math` or `shapes` block
EXPRESSION_DEPTH = 128  # with calls of elementwise ops expanded
EXPRESSION_NODES = 20_000  # likewise
CALL_DEPTH = 16
CALLS = 256  # of ops by one op, indirect ones included
STATEMENTS = 512  # of one op, with its calls expanded
RANK = 8
INSTANCES = 256  # of one spec: ranks x layouts x kinds of dtype
NAME_CHARACTERS = 64
NESTED_LOOPS = 20  # in one kernel: Python compiles no more
STEPS = 50_000_000  # to read one spec, and again to generate one op


@contextmanager
def bounded(name: str, source: Source) -> Iterator[None]:
    """Refuses an op that is within the other limits, but whose parts multiply each other's cost."""
    try:
        with work.limited(STEPS):
            yield
    except work.Exhausted:
        message = f"`{name}` takes more than {STEPS:,} steps to compile"
        raise refusal(source, message, "split it into several ops") from None
    except RecursionError:
        message = f"the definitions in `{name}` build on each other too deeply to compile"
        raise refusal(source, message, "split it into several ops") from None


def check_nesting(name: str, source: Source, modules: Iterable[str]) -> None:
    """Refuses an op whose generated modules Python could not compile."""
    for module in modules:
        if "    " * NESTED_LOOPS in module and _nesting(ast.parse(module)) > NESTED_LOOPS:
            message = f"a kernel of `{name}` would nest more than {NESTED_LOOPS} loops"
            raise refusal(source, message, "use fewer indices in one statement")


def _nesting(node: ast.AST) -> int:
    inner = (child for child in ast.iter_child_nodes(node) if isinstance(child, ast.stmt))
    return isinstance(node, ast.For | ast.While | ast.With) + max(map(_nesting, inner), default=0)
