"""What the GPU back end aims at, beside what a run measured."""

from collections.abc import Iterator, Sequence
from statistics import geometric_mean

from .libraries import OURS
from .report import duration, table
from .results import Run

# The least geometric mean of the ratios to the faster peer, forward and backward together.
_RATIOS = {
    "batch norms, pooling and fused ops": (("batch_norm", "pool", "fused"), 1.3),
    "float32 convolutions": (("conv",), 0.8),
    "depthwise convolutions": (("depthwise",), 1.0),
    "16-bit convolutions": (("conv_half",), 0.5),
}
_LARGE_BYTES, _OF_A_COPY = 2**27, 0.85
_HOST_SECONDS = 20e-6


def _rows(run: Run, host_seconds: Sequence[float]) -> Iterator[tuple[str, int, str, str, bool]]:
    timed = [result for result in run.results.values() if OURS in result.seconds]
    large = [result for result in timed if result.bytes >= _LARGE_BYTES and not result.flops]
    if large and run.limits:
        share = geometric_mean(run.limits.share(result)[0] for result in large)
        yield "large memory-bound ops, of a copy", len(large), f"{share:.0%}", "85%", share >= _OF_A_COPY
    for name, (families, least) in _RATIOS.items():
        if ratios := [r.ratio for r in timed if r.ratio and r.family.removesuffix("_grad") in families]:
            mean = geometric_mean(ratios)
            yield name, len(ratios), f"{mean:.2f}", str(least), mean >= least
    if host_seconds:
        most = max(host_seconds)
        limit = duration(_HOST_SECONDS)
        yield "longest host time of a call", len(host_seconds), duration(most), limit, most <= _HOST_SECONDS


def goals(run: Run, host_seconds: Sequence[float]) -> str:
    rows = [[*map(str, row), "met" if is_met else "MISSED"] for *row, is_met in _rows(run, host_seconds)]
    return f"### Goals\n\n{table(['Goal', 'Cases', 'Measured', 'Aim', ''], rows)}"
