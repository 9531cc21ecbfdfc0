"""The cases for a GPU. Large ones are several times the size of its L2 cache."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from .case import Case
from .cases import BATCH_NORMS, LAYOUTS, POOLS, batch_norm, convolution, gradient, layer_norm, linear
from .networks import LAYERS, Layer

DTYPES = ("float32", "float16")
LARGE, MIDDLE, ODD = (64, 64, 112, 112), (64, 256, 28, 28), (128, 512, 7, 7)


def _streams() -> Iterator[Case]:
    for op, dtype in [*product(("relu", "gelu"), DTYPES), ("silu", "bfloat16")]:
        yield Case("activation", op, {"x": LARGE}, dtype=dtype)
    yield Case("activation", "tanh", {"x": (7001, 7001)})
    yield Case("assign", "assign_add", {"ref": LARGE, "value": LARGE})


def _rows() -> Iterator[Case]:
    for shape, dtype in ((400_000, 128), "float32"), ((65536, 768), "float16"), ((12288, 4096), "float32"):
        yield Case("softmax", "softmax", {"x": shape}, dtype=dtype)
        # PyTorch wants the scale in the data's own dtype.
        yield layer_norm(shape)
    yield Case("softmax", "softmax", {"x": (1536, 32000)})
    yield Case("softmax", "softmax", {"x": (16, 21, 384, 384)}, {"axis": 1})


def _batch_norms() -> Iterator[Case]:
    sizes = [*product([LARGE], DTYPES), (MIDDLE, "float32"), (ODD, "float32")]
    for op, layout, (shape, dtype) in product(BATCH_NORMS, LAYOUTS, sizes):
        if op != "batch_norm_inference" or shape == LARGE:
            yield batch_norm(op, shape, layout, dtype)


def _pools() -> Iterator[Case]:
    for layout in LAYOUTS:
        for (op, attrs), dtype in product(POOLS, DTYPES):
            if dtype == "float32" or "stride" in attrs:
                yield Case("pool", op, {"x": LARGE}, attrs, layout, dtype)
        yield Case("pool", "avg_pool2d", {"x": (256, 2048, 7, 7)}, {"window": 7}, layout)


def _convolutions(extended: bool) -> Iterator[Case]:
    """Every layer, in one of its eight settings taken in turn, or in all of them."""
    settings = list(product((32, 1), DTYPES, LAYOUTS))
    for (number, layer), turn in product(enumerate(LAYERS), range(len(settings) if extended else 1)):
        batch, dtype, layout = settings[(number + turn) % len(settings)]
        case = convolution(layer, batch, layout)
        family = "depthwise" if "groups" in case.attrs else "conv" if dtype == "float32" else "conv_half"
        yield replace(case, family=family, dtype=dtype)


def _fused() -> Iterator[Case]:
    for layer, layout in product([(56, 64, 256, 1, 1, 1), (28, 128, 128, 3, 1, 1)], LAYOUTS):
        case = convolution(Layer(*layer), 32, layout)
        shapes, attrs = case.shapes | {"residual": case.output_shape}, case.attrs | {"activation": "relu"}
        yield replace(case, family="fused", op="fused_conv2d", shapes=shapes, attrs=attrs)


def _linears() -> Iterator[Case]:
    for size, dtype in product([(1, 4096, 4096), (128, 768, 3072), (4096, 4096, 4096)], DTYPES):
        yield replace(linear(*size), dtype=dtype)


def all_cases(extended: bool = False) -> list[Case]:
    streams, rows = list(_streams()), list(_rows())
    others = [*_batch_norms(), *_pools(), *_convolutions(extended), *_fused()]
    differentiated = [*streams[:4:2], *rows[2:6], *(case for case in others if "inference" not in case.op)]
    return [*streams, *rows, *others, *_linears(), *map(gradient, differentiated)]
