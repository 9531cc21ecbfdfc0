"""What `torch.compile` traces in place of a call. It imports this module itself, on its way."""

from typing import Any

from ...calls.arrays import first_array
from ...calls.dispatch import Dispatcher
from ...calls.results import Results
from . import autograd, library, operators, schemas
from .framework import torch


def call(op: Dispatcher, arguments: tuple[Any, ...]) -> Any:
    """As `op.call`."""
    count = op.arguments.input_count
    inputs, keywords, out = arguments[:count], arguments[count:-1], arguments[-1]
    try:
        settings = op.settings(keywords)
        results = Results(op.signature, op.wrt(settings))
        arrays = [*inputs, *results.spread(out)]
        autograd.check(op, arrays)
    except (TypeError, ValueError):
        # Raising it here would make the tracer give up on the op for good, and trace the runtime instead.
        torch._dynamo.graph_break(msg=f"{op.signature.name}: an argument is wrong; an eager call says which")
        return _call_outside_the_graph(op, arguments)
    is_torch = isinstance(first_array(inputs), torch.Tensor)
    if not is_torch or schemas.encode(op.signature, inputs, settings, "") is None:
        return _call_outside_the_graph(op, arguments)
    operator = getattr(getattr(torch.ops, library.NAMESPACE), _operator_name(op.origin.token)).default
    return results.pack(operators.run(op, arrays, settings, operator))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _operator_name(token: str) -> str:
    """The tracer runs this for real, so an op's first call may be a traced one."""
    return operators.operator_of(Dispatcher.by_token[token]).overloadpacket.__name__  # type: ignore[no-any-return]


@torch.compiler.disable(reason="only a call whose arrays are tensors can join a graph")  # type: ignore[untyped-decorator]
def _call_outside_the_graph(op: Dispatcher, arguments: tuple[Any, ...]) -> Any:
    return op.call(arguments)
