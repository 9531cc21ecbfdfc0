"""A run as Markdown, worst first. The columns are padded, so it also reads well in a terminal."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence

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


def case_table(results: Mapping[str, Result], run: Run, worst: int | None = None) -> str:
    ranked = sorted(
        (name for name in results if results[name].seconds), key=lambda name: results[name].ratio or 0
    )
    rows = [_case_row(name, results[name], run) for name in ranked[:worst]]
    return table(["Ratio", "Case", "Opsmith", "Fastest peer", "Share of limit"], rows)


def by_group(title: str, groups: Mapping[str, Mapping[str, Result]]) -> str:
    rows = []
    for group, results in groups.items():
        if ratios := [result.ratio for result in results.values() if result.ratio]:
            middles = statistics.geometric_mean(ratios), statistics.median(ratios), min(ratios)
            rows.append(
                [
                    group,
                    str(len(ratios)),
                    *(f"{ratio:.2f}" for ratio in middles),
                    str(sum(r < 1 for r in ratios)),
                ]
            )
    return table([title, "Number", "Geometric mean", "Median", "Worst", "Under 1"], rows)


def preamble(run: Run) -> list[str]:
    parts = [f"{run.machine}. A ratio is the fastest peer's time over Opsmith's."]
    if not run.side_by_side:
        parts.append("**Not side by side:** the peers' figures were saved by an earlier run.")
    if run.limits:
        copies = ", ".join(f"{rate / 1e9:.0f} at {size / 2**20:.3g} MiB" for size, rate in run.limits.copies)
        parts.append(f"Limits: {run.limits.flops_per_second / 1e9:.0f} GFLOP/s; a copy, in GB/s: {copies}.")
    return parts


def failures(run: Run) -> list[str]:
    lines = [
        f"- {name}: {library}: {message.splitlines()[0][:200]}"
        for name, result in run.results.items()
        for library, message in result.failures.items()
    ]
    return ["### Not timed", "\n".join(lines)] if lines else []


def report(run: Run, worst: int | None = None) -> str:
    """`worst` limits how many cases each table of cases lists."""
    parts = preamble(run)
    for title, is_untuned in ("Chosen shapes", False), ("Random shapes", True):
        results = {name: r for name, r in run.results.items() if r.family.startswith(_UNTUNED) == is_untuned}
        families: dict[str, dict[str, Result]] = defaultdict(dict)
        for name, result in results.items():
            families[result.family][name] = result
        if any(result.seconds for result in results.values()) and worst != 0:
            parts += [f"### {title}", by_group("Family", families), case_table(results, run, worst)]
    return "\n\n".join([*parts, *run.tables.values(), *failures(run)])
