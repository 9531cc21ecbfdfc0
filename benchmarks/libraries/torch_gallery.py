"""The gallery's ops as a PyTorch user would write them: with PyTorch's own op wherever it has one."""

from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def _nearest_centroid(points: Tensor, centroids: Tensor) -> tuple[Tensor, Tensor]:
    with torch.no_grad():
        label = torch.addmm(centroids.square().sum(1), points, centroids.T, alpha=-2).min(1).indices
    return (points - centroids.index_select(0, label)).square().sum(1), label


def _min_plus(a: Tensor, b: Tensor) -> Tensor:
    paths = a[:, :, None] + b
    return paths.min(1).values if paths.requires_grad else paths.amin(1)


def _add_rms_norm(x: Tensor, scale: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
    total = x + residual
    return functional.rms_norm(total, scale.shape, scale, 1e-6), total


def _interpolate(x: Tensor, position: Tensor) -> Tensor:
    cell = position.detach().floor()
    padded, left = functional.pad(x, (2, 2)), cell.long().clamp(-2, x.shape[1]) + 2
    return torch.lerp(padded.gather(1, left), padded.gather(1, left + 1), position - cell)


def _masked_mean(x: Tensor, mask: Tensor) -> Tensor:
    return torch.where(mask[..., None], x, 0).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)


def _rotary_embedding(x: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    length, pairs = first.shape[-2:]
    angle = torch.arange(length)[:, None] * 10000 ** (-torch.arange(pairs) / pairs)
    cos, sin = angle.cos(), angle.sin()
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def _causal_filter(x: Tensor, taps: Tensor) -> Tensor:
    channels, count = taps.shape
    return functional.conv1d(functional.pad(x, (count - 1, 0)), taps.flip(1)[:, None], groups=channels)


def _autocorrelation(x: Tensor, lags: int) -> Tensor:
    length = x.shape[-1]
    size = 1 << (length + lags).bit_length()
    spectrum = torch.fft.rfft(x, size)
    return torch.fft.irfft(spectrum * spectrum.conj(), size)[..., :lags] / (length - torch.arange(lags))


def _spectrogram(x: Tensor, window: Tensor, hop: int) -> Tensor:
    spectrum = torch.fft.rfft(x.unfold(-1, len(window), hop) * window)
    return spectrum.real.square() + spectrum.imag.square()


def _diffuse(u: Tensor) -> Tensor:
    padded = functional.pad(u, (1, 1, 1, 1), "replicate")
    around = padded[:, :-2, 1:-1] + padded[:, 2:, 1:-1] + padded[:, 1:-1, :-2] + padded[:, 1:-1, 2:]
    return u + 0.1 * (around - 4 * u)


def _life(alive: Tensor) -> Tensor:
    block = alive.to(torch.uint8)
    for axis in 0, 1:
        block = block + block.roll(1, axis) + block.roll(-1, axis)
    return (block == 3) | (alive & (block == 4))


def _dilate(x: Tensor, element: Tensor) -> Tensor:
    side, (height, width) = len(element), x.shape[1:]
    padded = functional.pad(x, (side // 2,) * 4, value=-torch.inf)
    places = product(range(side), repeat=2)
    return reduce(
        torch.maximum, [padded[:, i : i + height, j : j + width] + element[i, j] for i, j in places]
    )


def _fused_adamw_step(weight: Tensor, mean: Tensor, square: Tensor, gradient: Tensor, step: Tensor) -> Tensor:
    """What `torch.optim.AdamW(fused=True)` calls."""
    tensors = [weight], [gradient], [mean], [square], [], [step.float()]
    torch._fused_adamw_(
        *tensors, lr=1e-3, beta1=0.9, beta2=0.999, weight_decay=0.01, eps=1e-8, amsgrad=False, maximize=False
    )
    return weight


def _adamw_step(weight: Tensor, mean: Tensor, square: Tensor, gradient: Tensor, step: Tensor) -> Tensor:
    mean.lerp_(gradient, 0.1)
    square.lerp_(gradient.square(), 0.001)
    direction = mean / (1 - 0.9**step) / ((square / (1 - 0.999**step)).sqrt() + 1e-8)
    return weight.sub_(direction + 0.01 * weight, alpha=1e-3)


def _add_to_histogram(counts: Tensor, x: Tensor, low: float, high: float) -> Tensor:
    return counts.add_(torch.histc(x.clamp(low, high), len(counts), low, high).long())


EAGER: dict[str, Callable[..., Any]] = {
    "manhattan_distances": lambda a, b: torch.cdist(a, b, p=1),
    "nearest_centroid": _nearest_centroid,
    "min_plus": _min_plus,
    "cross_entropy": functional.cross_entropy,
    "huber_loss": functional.huber_loss,
    "add_rms_norm": _add_rms_norm,
    "group_norm_silu": lambda x, scale, offset, groups: functional.silu(
        functional.group_norm(x, groups, scale, offset)
    ),
    "local_response_norm": lambda x: functional.local_response_norm(x, 5),
    "upsample_nearest": lambda x: functional.interpolate(x, scale_factor=2),
    "resize_bilinear": lambda x, height, width: functional.interpolate(x, (height, width), mode="bilinear"),
    "pixel_shuffle": lambda x, factor: functional.pixel_shuffle(x, factor),
    "interpolate": _interpolate,
    "masked_mean": _masked_mean,
    "attention": lambda query, key, value, causal=False: functional.scaled_dot_product_attention(
        query, key, value, is_causal=causal
    ),
    "rotary_embedding": _rotary_embedding,
    "swiglu": lambda x, gate, up: functional.silu(functional.linear(x, gate)) * functional.linear(x, up),
    "causal_filter": _causal_filter,
    "autocorrelation": _autocorrelation,
    "spectrogram": _spectrogram,
    "diffuse": _diffuse,
    "life": _life,
    "dilate": _dilate,
    "adamw_step": _fused_adamw_step,
    "embedding_bag": lambda table, ids, weights: functional.embedding_bag(
        ids, table, mode="sum", per_sample_weights=weights
    ),
    "sparse_descent": lambda table, ids, gradient: table.index_add_(0, ids, gradient, alpha=-0.1),
    "add_to_histogram": _add_to_histogram,
}
# Where `torch.compile` would only call the same ready-made op, it is given math that it can fuse.
COMPILED = EAGER | {
    "manhattan_distances": lambda a, b: (a[:, None] - b).abs().sum(-1),
    "adamw_step": _adamw_step,
}
