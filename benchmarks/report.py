"""A run as Markdown, worst first. The columns are padded, so it also reads well in a terminal."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from .libraries import OURS
from .results import Result, Run

_UNTUNED = ("survey", "gallery")


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def duration(seconds: float) -> str:
    unit, name = (1e-6, "us") if seconds < 999.5e-6 else (1e-3, "ms") if seconds < 0.9995 else (1, "s")
    return f"{seconds / unit:.3g} {name}"


def _case_row(name: str, result: Result, run: Run) -> list[str]:
    ours, peer, ratio = result.seconds.get(OURS), result.fastest_peer, result.ratio
    return [
        f"{ratio:.2f}" if ratio else "",
        name,
        duration(ours) if ours else "",
        f"{duration(result.seconds[peer])} {peer}" if peer else "",
        "{:.0%} {}".format(*run.limits.share(result)) if ours and run.limits else "",
    ]


def _families(results: dict[str, Result]) -> str:
    ratios: dict[str, dict[str, float]] = defaultdict(dict)
    for name, result in results.items():
        if result.ratio:
            ratios[result.family][name] = result.ratio
    rows = []
    for family, cases in sorted(ratios.items(), key=lambda item: statistics.geometric_mean(item[1].values())):
        worst, mean = min(cases, key=cases.__getitem__), statistics.geometric_mean(cases.values())
        rows.append([family, str(len(cases)), f"{mean:.2f}", f"{cases[worst]:.2f}", worst])
    return table(["Family", "Cases", "Geometric mean", "Worst", "Worst case"], rows) if rows else ""


def _preamble(run: Run) -> list[str]:
    parts = [f"{run.machine}. A ratio is the fastest peer's time over Opsmith's."]
    if not run.side_by_side:
        parts.append("**Not side by side:** the peers' figures were saved by an earlier run.")
    if run.limits:
        copies = ", ".join(f"{rate / 1e9:.0f} at {size / 2**20:.3g} MiB" for size, rate in run.limits.copies)
        parts.append(f"Limits: {run.limits.flops_per_second / 1e9:.0f} GFLOP/s; a copy, in GB/s: {copies}.")
    return parts


def report(run: Run, worst: int | None = None) -> str:
    """`worst` limits how many cases each table of cases lists."""
    parts = _preamble(run)
    for title, is_untuned in ("Chosen shapes", False), ("Random shapes, not tuned on", True):
        results = {name: r for name, r in run.results.items() if r.family.startswith(_UNTUNED) == is_untuned}
        ranked = sorted(
            (name for name in results if results[name].seconds), key=lambda name: results[name].ratio or 0
        )
        if ranked and worst != 0:
            rows = [_case_row(name, results[name], run) for name in ranked[:worst]]
            header = ["Ratio", "Case", "Opsmith", "Fastest peer", "Share of limit"]
            parts += [f"### {title}", _families(results), table(header, rows)]
    failures = [
        f"- {name}: {library}: {message.splitlines()[0][:200]}"
        for name, result in run.results.items()
        for library, message in result.failures.items()
    ]
    if failures:
        parts += ["### Not timed", "\n".join(failures)]
    return "\n\n".join(filter(None, parts))
