"""Writes a run's figures into the docs: marked tables, the page of every case, and the chart."""

import math
import re
from collections.abc import Callable
from pathlib import Path

from .case import WAYS
from .chart import chart
from .libraries import LIBRARIES, OURS
from .report import by_group, case_table, duration, failures, preamble, table
from .results import Result, Run

_MARKED = re.compile(r"(<!-- figures: (?P<name>[^>]*?) -->\n).*?(<!-- end -->)", re.DOTALL)
_FRAMEWORKS = (WAYS["torch"], WAYS["jax"])
_STREAMS = ("activation", "batch_norm", "pool", "softmax", "layer_norm", "assign")
_GRADIENTS = tuple(f"{family}_grad" for family in ("activation", "batch_norm", "pool", "conv", "conv_3x3"))


def _in_survey(result: Result) -> bool:
    return result.family.startswith("survey")


def _on_arrays(result: Result) -> bool:
    return _in_survey(result) and result.factors["call"] not in _FRAMEWORKS


Sets = dict[str, Callable[[Result], bool]]
_CHARTED: Sets = {
    "Users' ops: the gallery": lambda result: result.family == "gallery",
    "Their derived gradients": lambda result: result.family == "gallery_grad",
    "Built-in ops, random shapes": lambda result: _on_arrays(result) and not result.family.endswith("_grad"),
    "Their gradients": lambda result: _on_arrays(result) and result.family.endswith("_grad"),
    "Convolution layers of three networks": lambda result: result.family in ("conv", "conv_3x3"),
    "ResNet-18 inference": lambda result: result.family == "model",
    "ResNet-18 training step in PyTorch": lambda result: result.family == "model_training",
}
_SUMMARY: Sets = {
    "random shapes: the gallery, with gradients": lambda result: result.family.startswith("gallery"),
    "random shapes: built-in ops and gradients on NumPy arrays": _on_arrays,
    "of those, float32": lambda result: _on_arrays(result) and result.factors["dtype"] == "float32",
    "random shapes: from PyTorch and JAX, against their own ops": lambda r: (
        _in_survey(r) and not _on_arrays(r)
    ),
    "chosen shapes: norms, pooling, activations, softmax, assigns": lambda result: result.family in _STREAMS,
    "chosen shapes: prepared convolutions": lambda result: result.family in ("conv", "conv_3x3"),
    "chosen shapes: gradients": lambda result: result.family in _GRADIENTS,
}


def _chosen(run: Run, belongs: Callable[[Result], bool]) -> dict[str, Result]:
    return {name: result for name, result in run.results.items() if belongs(result)}


def _factors(run: Run) -> str:
    """The survey by each value of each factor."""
    groups: dict[str, dict[str, Result]] = {}
    for name, result in _chosen(run, _in_survey).items():
        for factor, value in result.factors.items():
            is_rare = factor == "dtype" and "float" not in value
            if value:
                groups.setdefault(f"{factor}: {'the others' if is_rare else value}", {})[name] = result
    return by_group("Cases with", dict(sorted(groups.items())))


def _families(run: Run, belongs: Callable[[Result], bool]) -> str:
    names = dict.fromkeys(result.family for result in _chosen(run, belongs).values())
    return by_group("Family", {name: _chosen(run, lambda r, name=name: r.family == name) for name in names})


def _every_library(results: dict[str, Result]) -> str:
    libraries = [name for name in (OURS, *LIBRARIES[:-1]) if any(name in r.seconds for r in results.values())]
    rows = [
        [
            name,
            f"{r.ratio:.2f}" if r.ratio else "",
            *(duration(r.seconds[key]) if key in r.seconds else "" for key in libraries),
        ]
        for name, r in results.items()
    ]
    return table(["Case", "Ratio", *libraries], rows)


def _strided(run: Run) -> str:
    forwards, backwards = (_chosen(run, lambda r, f=f: r.family == f) for f in ("strided", "strided_grad"))
    rows = []
    for (name, forward), backward in zip(forwards.items(), backwards.values(), strict=False):
        there, back = (result.seconds.get(OURS, math.nan) for result in (forward, backward))
        rows.append([name, duration(there), duration(back), f"{back / there:.2f}"])
    return table(["Strided convolution", "Forward", "Input gradient", "Times as long"], rows)


def figures(run: Run) -> dict[str, str]:
    """By the name that marks its place."""
    return run.tables | {
        "machine": "\n\n".join(preamble(run)),
        "summary": by_group("Cases", {label: _chosen(run, belongs) for label, belongs in _SUMMARY.items()}),
        "survey": _families(run, _in_survey),
        "factors": _factors(run),
        "chosen": _families(run, lambda r: not r.family.startswith(("survey", "gallery", "model", "call"))),
        "models": _every_library(_chosen(run, lambda result: result.family.startswith("model"))),
        "calls": _every_library(_chosen(run, lambda result: result.family == "call")),
        "strided": _strided(run),
        "losses": case_table(_chosen(run, lambda result: (result.ratio or 1) < 1), run),
        "cases": "\n\n".join([case_table(_chosen(run, lambda r: r.ratio is not None), run), *failures(run)]),
    }


def publish(run: Run, docs: Path) -> None:
    """Fills each page's `<!-- figures: NAME -->` up to the next `<!-- end -->`, and draws `speed.svg`."""
    found = figures(run)
    pages = {}
    for page in docs.glob("performance*.md"):
        text = page.read_text("utf-8")
        if missing := {match["name"] for match in _MARKED.finditer(text)} - found.keys():
            raise ValueError(f"{page} wants figures that the run lacks: {', '.join(sorted(missing))}")
        pages[page] = _MARKED.sub(lambda match: f"{match[1]}\n{found[match['name']]}\n\n{match[3]}", text)
    ratios = {
        label: [r.ratio for r in _chosen(run, belongs).values() if r.ratio]
        for label, belongs in _CHARTED.items()
    }
    pages[docs / "speed.svg"] = chart({label: values for label, values in ratios.items() if values})
    for page, text in pages.items():
        page.write_text(text, "utf-8", newline="\n")
