"""The whole ResNet-18 of examples/, for each library. Every one is given its batch norms folded, to infer."""

from functools import cache, partial
from itertools import pairwise

import numpy as np

from examples import resnet18

from ..case import Case
from . import Call

_weights = cache(resnet18.pretrained_weights)


def ours(case: Case) -> Call:
    return Call(partial(resnet18.ResNet18(_weights()), case.inputs()["x"]), lambda logits: [logits])


def onnx_runtime(case: Case) -> Call:
    from .onnx_runtime import Graph

    graph, weights = Graph(case.dtype), _weights()

    def convolve(x: str, conv: str, norm: str, stride: int = 1) -> str:
        w, bias = resnet18.fold(weights, conv, norm)
        geometry = {"strides": [stride] * 2, "pads": [w.shape[-1] // 2] * 4}
        return graph.node("Conv", x, graph.constant(w), graph.constant(bias), outputs=1, **geometry)

    relu, add = partial(graph.node, "Relu"), partial(graph.node, "Add")
    pool = partial(graph.node, "MaxPool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = pool(relu(convolve("x", "conv1", "bn1", 2)))
    for name, stride in resnet18.blocks():
        inner = relu(convolve(x, f"{name}.conv1", f"{name}.bn1", stride))
        side = convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride) if stride > 1 else x
        x = relu(add(convolve(inner, f"{name}.conv2", f"{name}.bn2"), side))
    features = graph.node("Flatten", graph.node("GlobalAveragePool", x))
    logits = graph.node(
        "Gemm", features, *(graph.constant(weights[f"fc.{key}"]) for key in ("weight", "bias")), transB=1
    )
    return graph.call({"x": np.ascontiguousarray(case.inputs()["x"].transpose(0, 3, 1, 2))}, logits)


def _in_torch(case: Case, layers: str = "TorchLayers", compiled: bool = False) -> Call:
    import torch
    from torch._inductor import config
    from torch.nn.utils import fuse_conv_bn_eval

    from examples import resnet18_in_torch as example

    from .torch_eager import tensors

    model, images = example.ResNet18(getattr(example, layers)), tensors(case)["x"]
    model.load_state_dict({key: torch.tensor(value) for key, value in _weights().items()})
    if not case.gradient:
        for module in list(model.eval().modules()):
            for (first, conv), (second, norm) in pairwise(list(module.named_children())):
                if isinstance(norm, torch.nn.BatchNorm2d):
                    setattr(module, first, fuse_conv_bn_eval(conv, norm))
                    setattr(module, second, torch.nn.Identity())
        model.to(memory_format=torch.channels_last)
    if compiled:
        config.freezing = not case.gradient
        model = torch.compile(model, dynamic=False, fullgraph=True)
    if case.gradient:
        run = partial(torch.enable_grad(example.trainer(model)), images, torch.arange(len(images)))
    else:
        run = partial(torch.no_grad(model.__call__), images)
    return Call(run, lambda result: [result.numpy()])


torch_eager = _in_torch
torch_compiled = partial(_in_torch, compiled=True)
ours_from_torch = partial(_in_torch, layers="OpsmithLayers")
