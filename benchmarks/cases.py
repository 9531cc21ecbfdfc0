"""Cases of chosen shapes, by family. The usual set is a sample of the extended one."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from .case import WAYS, Case, Shape
from .networks import LAYERS, Layer

LAYOUTS = ("NCHW", "NHWC")
HALVES = ("float16", "bfloat16")
TINY, CACHED, LARGE = (2, 16, 8, 8), (4, 64, 28, 28), (32, 64, 56, 56)
ODD, SMALL_PLANES = (5, 75, 13, 13), (32, 200, 7, 7)
ACTIVATIONS: list[tuple[str, dict[str, Any]]] = [
    *((op, {}) for op in ("relu", "relu6", "leaky_relu", "elu", "selu", "tanh", "sigmoid", "silu")),
    *((op, {}) for op in ("softplus", "hardswish", "mish", "gelu")),
    ("gelu", {"approximate": "tanh"}),
]
POOLS = [
    ("max_pool2d", {"window": 3, "stride": 2, "padding": 1}),
    ("max_pool2d", {"window": 2}),
    ("avg_pool2d", {"window": 3, "stride": 1, "padding": 1}),
    ("avg_pool2d", {"window": 2}),
]
BATCH_NORMS = ("batch_norm_training", "batch_norm_inference", "fused_batch_norm")
_RESNET18_FLOPS = 3_628_000_000  # of one image


def batch_norm(op: str, shape: Shape, layout: str, dtype: str = "float32") -> Case:
    features = shape[1:2]
    shapes = {"x": shape, "scale": features, "offset": features}
    if op == "batch_norm_inference":
        shapes |= {"mean": features, "variance": features}
    if op == "fused_batch_norm":
        shapes |= {"running_mean": features, "running_variance": features, "side_input": shape}
    return Case(
        "batch_norm", op, shapes, {"activation": "relu"} if "side_input" in shapes else {}, layout, dtype
    )


def layer_norm(shape: Shape, dtype: str = "float32") -> Case:
    return Case(
        "layer_norm", "layer_norm", {"x": shape, "scale": shape[-1:], "offset": shape[-1:]}, dtype=dtype
    )


def convolution(layer: Layer, batch: int, layout: str) -> Case:
    size, channels, filters, window, stride, groups = layer
    shapes = {"x": (batch, channels, size, size), "w": (filters, channels // groups, window, window)}
    attrs = {"stride": (stride, 1), "padding": (window // 2, 0), "groups": (groups, 1)}
    stated = {key: value for key, (value, default) in attrs.items() if value != default}
    is_dense_3x3 = (window, stride, groups) == (3, 1, 1) and channels >= 64
    family = "conv_3x3" if is_dense_3x3 else "conv"
    return Case(family, "conv2d", {**shapes, "bias": (filters,)}, stated, layout, constants=("w", "bias"))


def linear(rows: int, columns: int, outputs: int) -> Case:
    return Case("linear", "linear", {"x": (rows, columns), "w": (outputs, columns), "bias": (outputs,)})


def gradient(case: Case) -> Case:
    return replace(case, family=f"{case.family}_grad", constants=(), gradient=True)


def _activations(extended: bool) -> Iterator[Case]:
    for (op, attrs), shape in product(ACTIVATIONS, [(3, 335), CACHED, LARGE]):
        has_halves = extended or (op in ("relu", "silu", "gelu") and not attrs and shape == CACHED)
        for dtype in ("float32", *HALVES) if has_halves else ("float32",):
            yield Case("activation", op, {"x": shape}, attrs, dtype=dtype)


def _batch_norms(extended: bool) -> Iterator[Case]:
    for op, shape, layout in product(BATCH_NORMS, [TINY, ODD, SMALL_PLANES, CACHED, LARGE], LAYOUTS):
        has_halves = extended or (op == "batch_norm_training" and shape == CACHED)
        for dtype in ("float32", *HALVES) if has_halves else ("float32",):
            yield batch_norm(op, shape, layout, dtype)


def _pools(extended: bool) -> Iterator[Case]:
    for layout in LAYOUTS:
        for (op, attrs), shape in product(POOLS, [TINY, ODD, CACHED, LARGE]):
            if extended or "stride" in attrs or shape in (CACHED, LARGE):
                yield Case("pool", op, {"x": shape}, attrs, layout)
        yield Case("pool", "avg_pool2d", {"x": SMALL_PLANES}, {"window": 7}, layout)
        yield Case("pool", "max_pool3d", {"x": (2, 32, 16, 28, 28)}, {"window": 2}, layout)
        yield Case("pool", "avg_pool1d", {"x": (8, 64, 1000)}, {"window": 4}, layout)
        for (op, attrs), dtype in product(POOLS if extended else POOLS[:1], HALVES):
            yield Case("pool", op, {"x": CACHED}, attrs, layout, dtype)


def _rows() -> Iterator[Case]:
    shapes = [(4, 10), (8, 200), (1000, 13), (777, 75), (256, 768), (8, 32000), (49152, 128), (1536, 4096)]
    for shape, dtype in [*product(shapes, ["float32"]), *product([(256, 768)], HALVES)]:
        yield Case("softmax", "softmax", {"x": shape}, dtype=dtype)
        yield layer_norm(shape, dtype)
    for image in (2, 21, 64, 64), LARGE:
        yield Case("softmax", "softmax", {"x": image}, {"axis": 1})


def _assigns() -> Iterator[Case]:
    for op, shape in product(("assign", "assign_add", "assign_sub"), [(3, 335), CACHED, LARGE]):
        for dtype in ("float32", *HALVES) if (op, shape) == ("assign_add", CACHED) else ("float32",):
            yield Case("assign", op, {"ref": shape, "value": shape}, dtype=dtype)


def _convolutions(per_layer: int) -> Iterator[Case]:
    """Every layer, in some of the four settings of batch and layout, taken in turn."""
    settings = [(1, "NCHW"), (8, "NHWC"), (1, "NHWC"), (8, "NCHW")]
    for (number, layer), turn in product(enumerate(LAYERS), range(per_layer)):
        yield convolution(layer, *settings[(number + turn) % len(settings)])


def _linears() -> Iterator[Case]:
    sizes = [(1, 64, 10), (1, 2048, 1000), (1, 4096, 4096), (8, 2048, 1000), (32, 784, 200), (75, 75, 75)]
    sizes += [(128, 768, 3072), (512, 512, 512), (1024, 1024, 1024), (2048, 2048, 2048)]
    return (linear(*size) for size in sizes)


def _models() -> Iterator[Case]:
    def resnet18(family: str, batch: int, passes: int, **fields: Any) -> Case:
        shapes, flops = {"x": (batch, 3, 224, 224)}, passes * batch * _RESNET18_FLOPS
        return Case(
            family, "resnet18", shapes, layout="NHWC", output=(batch, 1000), operations=flops, **fields
        )

    yield from (resnet18("model", batch, 1) for batch in (1, 8))
    yield resnet18("model_training", 16, 3, gradient=True, way="torch")


def _small_calls() -> Iterator[Case]:
    relu = Case("call", "relu", {"x": (64,)})
    yield from (replace(relu, way=way) for way in WAYS if way != "vjp")
    yield from (replace(relu, gradient=True, way=way) for way in ("vjp", "torch"))


def _strided() -> Iterator[Case]:
    """Pairs of a convolution and its input's gradient, which should cost about the same."""
    layers = [
        Layer(224, 3, 64, 7, 2),
        Layer(56, 128, 128, 3, 2),
        Layer(56, 256, 512, 1, 2),
        Layer(56, 144, 144, 3, 2, 144),
    ]
    for layout in LAYOUTS:
        patches = replace(convolution(Layer(224, 3, 384, 16, 16), 8, layout), attrs={"stride": 16})
        for case in (*(convolution(layer, 8, layout) for layer in layers), patches):
            forward = replace(case, family="strided", constants=(), way="plain")
            yield from (forward, replace(gradient(forward), only=("x",)))


def _sample(cases: Iterable[Case], step: int, extended: bool) -> list[Case]:
    return list(cases)[:: 1 if extended else step]


def chosen_cases(extended: bool = False) -> list[Case]:
    activations, norms, pools = (list(family(extended)) for family in (_activations, _batch_norms, _pools))
    layers = list(_convolutions(4 if extended else 1))
    cases = [
        *_models(),
        *_small_calls(),
        *_strided(),
        *map(gradient, [*_sample(activations, 2, extended), *norms]),
        *map(gradient, [*_sample(pools, 2, extended), *layers]),
        *(
            replace(gradient(case), family="pool_recomputed_grad", without_argmax=True, way="plain")
            for case in pools
            if (case.op, case.attrs) == POOLS[0] and (case.shapes["x"], case.dtype) == (CACHED, "float32")
        ),
        *layers,
        *activations,
        *norms,
        *pools,
        *_rows(),
        *_assigns(),
        *_linears(),
        *(replace(case, family="conv_plain", constants=()) for case in _sample(layers, 3, extended)),
    ]
    return list({case.name: case for case in cases}.values())
