"""`opsmith explain`: each step from a spec's math to its loops."""

from collections.abc import Collection, Iterable, Iterator

from ..ir.kinds import Kind
from ..ir.nodes import TRUE
from ..ir.printing import Printer, format_statement
from ..ir.program import Program
from ..passes import GradientOp
from ..passes.gradient.describe import describe
from ..project_files import ProjectError
from ..render.op_interface import wrapped
from ..render.op_programs import LoweredInstance, lower_instances
from ..render.package import back_end
from ..runtime.wording import listing
from ..spec.model import Op
from .targets import Function


def explanation(function: Function, layout: str | None, rank: int | None, device: str) -> str:
    if device not in function.op.devices:
        raise ProjectError(
            f"`{function.name}` has no {device} kernels: its spec lists {listing(function.op.devices)}"
        )
    ops = function.with_gradient if function.op is function.forward else [function.op]
    return "\n\n".join(block for op in ops for block in _blocks(op, _choose(op, layout, rank), device))


def _choose(op: Op, layout: str | None, rank: int | None) -> LoweredInstance:
    layouts = {alias: names[0] for names in op.layouts for alias in names}
    ranks = dict.fromkeys(instance.rank for instance in op.instances if instance.rank is not None)
    options: list[tuple[str, object, Collection[object]]] = [
        ("layout", layout, layouts),
        ("rank", rank, ranks),
    ]
    for option, value, known in options:
        if value is not None and value not in known:
            choices = f": choose {listing(known)}" if known else ""
            raise ProjectError(f"`{op.name}` has no {option} {value}{choices}")
    fitting = [
        lowered
        for lowered in lower_instances(op)
        if rank in (None, lowered.instance.rank)
        and layouts.get(layout or "") in (None, lowered.instance.layout)
    ]
    return max(fitting, key=lambda lowered: list(lowered.instance.kinds.values()).count(Kind.FLOAT))


def _blocks(op: Op, lowered: LoweredInstance, device: str) -> Iterator[str]:
    instance = lowered.instance
    facts = [
        f"{op.source.path}:{op.source.line}",
        device,
        instance.layout,
        instance.rank and f"rank {instance.rank}",
    ]
    title = f"{op.name} ({', '.join(map(str, filter(None, facts)))})"
    yield f"{title}\n{'=' * len(title)}"
    if isinstance(op, GradientOp):
        forward = _choose(op.forward, instance.layout, instance.rank).instance
        yield _block("Derived math", describe(instance, forward).splitlines())
    else:
        yield _block("Math, as written", op.math.strip().splitlines())
        yield _block("Expanded math", _statements(instance.program))
    if lowered.checks:
        yield _block(
            "Subscripts checked first", dict.fromkeys(check.text for check in lowered.checks.values())
        )
    yield _block("Simplified and fused", _statements(lowered.main))
    yield _block("Stages and their schedules", back_end(device).explain(lowered.main, lowered.groups))


def _statements(program: Program) -> Iterator[str]:
    for statement in program.statements:
        condition = "" if statement.when is TRUE else f"if {Printer()(statement.when)}: "
        yield condition + format_statement(statement)


def _block(title: str, lines: Iterable[str]) -> str:
    rows = [row for line in lines for part in line.splitlines() for row in wrapped(part)]
    return "\n  ".join([f"{title}:", *rows])
