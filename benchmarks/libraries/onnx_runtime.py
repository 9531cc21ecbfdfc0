"""ONNX Runtime. Its windows and batch norm are channels first, so a channels-last model has transposes."""

import os
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from ..case import Array, Case
from . import Call

_OPSET, _IR_VERSION = 21, 10
_ELEMENTWISE = {
    "relu": "Relu", "leaky_relu": "LeakyRelu", "elu": "Elu", "selu": "Selu", "tanh": "Tanh",
    "sigmoid": "Sigmoid", "softplus": "Softplus", "hardswish": "HardSwish", "mish": "Mish", "gelu": "Gelu",
    "softmax": "Softmax",
}  # fmt: skip


@cache
def _options() -> onnxruntime.SessionOptions:
    """Sessions share their threads, or those of one would spin on into the timing of the next."""
    # Left to itself, it counts cores that this process may not use.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    onnxruntime.set_global_thread_pool_sizes(cores, 1)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.use_per_session_threads = 3, False
    return options


def _declare(name: str, dtype: str, shape: tuple[int, ...] | None = None) -> Any:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


class Graph:
    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        self.nodes: list[Any] = []
        self.constants: dict[str, Array] = {}
        self.positions: Sequence[str] = ()  # a second output, of int64

    def node(self, kind: str, *inputs: str, outputs: int = 1, **attrs: Any) -> str:
        names = [f"value{len(self.nodes)}_{number}" for number in range(outputs)]
        self.nodes.append(helper.make_node(kind, inputs, names, **attrs))
        return names[0]

    def constant(self, value: Any, dtype: str | None = None) -> str:
        name = f"constant{len(self.constants)}"
        self.constants[name] = np.array(value, dtype or self.dtype)
        return name

    def transpose(self, name: str, axes: list[int]) -> str:
        return name if axes == sorted(axes) else self.node("Transpose", name, perm=axes)

    def call(self, inputs: dict[str, Array], y: str) -> Call:
        body = helper.make_graph(
            self.nodes,
            "case",
            [_declare(key, array.dtype.name, array.shape) for key, array in inputs.items()],
            [_declare(y, self.dtype), *(_declare(name, "int64") for name in self.positions)],
            [numpy_helper.from_array(array, name) for name, array in self.constants.items()],
        )
        model = helper.make_model(
            body, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION
        )
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), _options(), ["CPUExecutionProvider"]
        )
        return Call(partial(session.run, None, inputs), lambda outputs: outputs[:1])


def _window(case: Case) -> dict[str, list[int]]:
    rank, (window, stride, padding, dilation) = len(case.shapes["x"]) - 2, case.geometry
    dilations = {"dilations": [dilation] * rank} if dilation > 1 else {}
    return {
        "kernel_shape": [window] * rank,
        "strides": [stride] * rank,
        "pads": [padding] * 2 * rank,
    } | dilations


def _activate(graph: Graph, op: str, x: str, **attrs: Any) -> str:
    if op == "relu6":
        return graph.node("Clip", x, graph.constant(0), graph.constant(6))
    if op == "silu":
        return graph.node("Mul", x, graph.node("Sigmoid", x))
    return graph.node(_ELEMENTWISE[op], x, **attrs)


def _move(case: Case, graph: Graph, x: str) -> str:
    shape, result = case.shapes["x"], case.output_shape
    rank = len(shape)

    def pad(low: Sequence[int], high: Sequence[int], x: str) -> str:
        return graph.node("Pad", x, graph.constant([*low, *high], "int64")) if any([*low, *high]) else x

    def reshape(x: str, *sizes: int) -> str:
        return graph.node("Reshape", x, graph.constant(sizes, "int64"))

    def add_channels(x: str, count: int, rank: int) -> str:
        return pad([0] * rank, [0, count, *[0] * (rank - 2)], x)

    match case.op:
        case "to_channels_last":
            return graph.transpose(x, [0, *range(2, rank), 1])
        case "to_channels_first":
            return graph.transpose(x, [0, rank - 1, *range(1, rank - 1)])
        case "to_blocked":
            whole = add_channels(x, -shape[1] % result[-1], rank)
            blocks = reshape(whole, *result[:2], result[-1], *shape[2:])
            return graph.transpose(blocks, [0, 1, *range(3, rank + 1), 2])
        case "from_blocked":
            whole = reshape(
                graph.transpose(x, [0, 1, rank - 1, *range(2, rank - 1)]), shape[0], -1, *result[2:]
            )
            return add_channels(whole, result[1] - shape[1] * shape[-1], rank - 1)
    return pad(case.attrs["low"], case.attrs["high"], x)


def _apply(case: Case, graph: Graph, x: str, *rest: str) -> str:
    match case.op:
        case "linear":
            return graph.node("Add", graph.node("MatMul", x, graph.transpose(rest[0], [1, 0])), rest[1])
        case op if op == "pad" or op.startswith(("to_", "from_")):
            return _move(case, graph, x)
        case "layer_norm":
            element = helper.np_dtype_to_tensor_dtype(np.dtype(case.dtype))
            return graph.node(
                "LayerNormalization", x, *(graph.node("Cast", name, to=element) for name in rest)
            )
        case "batch_norm_inference":
            return graph.node("BatchNormalization", x, *rest)
        case "batch_norm_training":
            running = [graph.constant(np.ones(case.shapes["scale"]), "float32") for _ in range(2)]
            return graph.node("BatchNormalization", x, *rest, *running, outputs=3, training_mode=1)
        case "fused_batch_norm":
            normal = graph.node("BatchNormalization", x, *rest[:-1], outputs=3, training_mode=1)
            return graph.node("Relu", graph.node("Add", normal, rest[-1]))
        case op if "conv" in op:
            kind, groups = "ConvTranspose" if case.is_transposed else "Conv", case.attrs.get("groups", 1)
            y = graph.node(kind, x, *rest[:2], group=groups, outputs=1, **_window(case))
            y = graph.node("Add", y, rest[2]) if rest[2:] else y
            return _activate(graph, case.attrs["activation"], y) if "activation" in case.attrs else y
        case op if "pool" in op:
            is_max, outputs = op.startswith("max"), 1 + op.endswith("argmax")
            if set(case.shapes["x"][2:]) == {case.attrs["window"]} and "padding" not in case.attrs:
                return graph.node("GlobalMaxPool" if is_max else "GlobalAveragePool", x)
            y = graph.node("MaxPool" if is_max else "AveragePool", x, outputs=outputs, **_window(case))
            graph.positions = graph.nodes[-1].output[1:]
            return y
    return _activate(graph, case.op, x, **case.attrs)


def load(case: Case) -> Call | None:
    if case.gradient or case.dtype == "bfloat16" or "interior" in case.attrs or "ref" in case.shapes:
        return None
    graph, inputs = Graph(case.dtype), case.inputs()
    names = [
        graph.transpose(key, np.argsort(case.axes(key, array.ndim)).tolist()) for key, array in inputs.items()
    ]
    y = graph.transpose(_apply(case, graph, *names), list(case.axes("y", len(case.output_shape))))
    graph.constants |= {key: inputs.pop(key) for key in case.constants}
    try:
        return graph.call(inputs, y)
    except (errors.NotImplemented, errors.InvalidGraph):  # not for this dtype
        return None
