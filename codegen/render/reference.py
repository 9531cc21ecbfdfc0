"""Renders the op reference, in Markdown."""

import re
from collections.abc import Mapping, Sequence

from ..spec.model import Op
from .environment import bracketed, render
from .op_interface import dtype_notes, input_notes, keywords, parameters, wrapped
from .op_signature import declared_axes


def _fenced(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def _definition(op: Op) -> str:
    call = bracketed(parameters(op, annotated=False), f"{op.name}(", f") -> {', '.join(op.results)}")
    math = [row for line in op.math.strip().splitlines() for row in wrapped(line)]
    return _fenced("\n".join([call, "", *math]), "text")


def _layout_rows(op: Op) -> list[tuple[str, str]]:
    """How each layout but the default orders the axes, at the op's highest rank."""
    rows = []
    for names in op.layouts[1:]:
        instance = next(i for i in reversed(op.instances) if i.layout == names[0])
        moved = [o for o in (*instance.inputs, *instance.outputs) if list(o.order) != sorted(o.order)]
        rows.append((f"in {names[0]}", ", ".join(f"`{o.name}[{declared_axes(o)}]`" for o in moved)))
    return rows


def render_section(op: Op, gradient: Op | None = None) -> str:
    rows = [
        (f"`{a.name}`", f"`{a.declaration}`" + input_notes(op, a).removeprefix(a.declaration))
        for a in op.inputs
    ]
    rows += [(f"`{k.name}`", f"`{k.description}`") for k in keywords(op)[: len(op.attributes)]]
    rows += [("`layout`", k.description) for k in keywords(op) if k.name == "layout"]
    rows += [(f"result `{output.name}`", f"`{output.declaration}`") for output in op.outputs]
    rows += [*_layout_rows(op), *dtype_notes(op).items()]
    allowed = {variable.name: variable.allowed for variable in op.dtypes}
    devices = [
        device + "".join(f" ({v}: {', '.join(d)})" for v, d in dtypes.items() if allowed[v] not in (d, ()))
        for device, dtypes in op.devices.items()
    ]
    return render(
        "reference_op.md.j2",
        op=op,
        definition=_definition(op),
        rows=[[_cell(text) for text in row] for row in [*rows, ("devices", ", ".join(devices))]],
        gradient=gradient and _definition(gradient),
    )


def render_reference(ops: Sequence[Op], sections: Mapping[str, str]) -> str:
    by_file: dict[str, list[str]] = {}
    for op in ops:
        by_file.setdefault(_cell(op.source.path), []).append(op.name)
    files = dict(sorted(by_file.items()))
    return render("reference.md.j2", files=files, sections=sections)
