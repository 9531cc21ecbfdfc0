"""The README's chart: a dot for each case, and the geometric mean of each set, on a logarithmic scale."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from html import escape

_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 860, 300, 780, 74, 34
_TICKS = (0.5, 1, 2, 4, 8, 16)
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2  # its multiples spread the dots of a row evenly
_NOTE = (
    "Peers: PyTorch and torch.compile, and for built-in ops also XLA and ONNX Runtime. "
    "A dot is a case; a bar is the geometric mean."
)
_STYLE = """
text { font: 14px system-ui, sans-serif; fill: #1f2328 }
.title, .mean { font-weight: 600 }
.note { font-size: 12px; fill: #59636e }
.grid { stroke: #d1d9e0 }
.par { stroke: #59636e }
.won { fill: #0969da; fill-opacity: 0.35 }
.lost { fill: #cf222e; fill-opacity: 0.7 }
.bar { stroke: #1f2328; stroke-width: 3 }
"""


def _x(ratio: float) -> str:
    low, high = _TICKS[0], _TICKS[-1]
    return f"{_LEFT + (_RIGHT - _LEFT) * math.log(min(max(ratio, low), high) / low, high / low):.0f}"


def _text(x: object, y: float, words: str, anchor: str = "start", style: str = "") -> str:
    return f'<text x="{x}" y="{y:.0f}" text-anchor="{anchor}" class="{style}">{escape(words)}</text>'


def _row(label: str, ratios: Sequence[float], y: float) -> Iterator[str]:
    yield _text(_LEFT - 16, y + 5, label, "end")
    for number, ratio in enumerate(ratios):
        offset = ((number * _GOLDEN_RATIO + 0.5) % 1 - 0.5) * _ROW * 0.55
        style = "won" if ratio >= 1 else "lost"
        yield f'<circle cx="{_x(ratio)}" cy="{y + offset:.0f}" r="3" class="{style}"/>'
    mean = statistics.geometric_mean(ratios)
    yield f'<path d="M{_x(mean)} {y - 12:.0f}v24" class="bar"/>'
    yield _text(_WIDTH - 20, y + 5, f"{mean:.1f}×", "end", "mean")


def chart(sets: Mapping[str, Sequence[float]]) -> str:
    """An SVG of ratios, by the name of their set."""
    bottom = _TOP + _ROW * len(sets)
    title = "Opsmith's speed on a CPU, over that of each case's fastest peer"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom + 36}" width="{_WIDTH}">',
        f"<title>{title}</title>",
        f"<style>{_STYLE}</style>",
        '<rect width="100%" height="100%" rx="6" fill="white"/>',
        _text(20, 30, title, style="title"),
        _text(20, 51, _NOTE, style="note"),
    ]
    for tick in _TICKS:
        label = {_TICKS[0]: "≤", _TICKS[-1]: "≥"}.get(tick, "") + f"{tick:g}×"
        parts.append(f'<path d="M{_x(tick)} {_TOP}V{bottom}" class="{"par" if tick == 1 else "grid"}"/>')
        parts.append(_text(_x(tick), bottom + 20, label, "middle", "note"))
    for number, (label, ratios) in enumerate(sets.items()):
        parts += _row(label, ratios, _TOP + _ROW * (number + 0.5))
    return "\n".join([*parts, "</svg>\n"])
