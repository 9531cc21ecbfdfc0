"""Prints the records of `runtime.shapes.signature` that describe an op to the runtime."""

import math
from collections.abc import Mapping, Sequence

from ..ir.nodes import FALSE, Expr, Symbol
from ..ir.printing import Printer
from ..passes import Check, GradientOp
from ..runtime.dtypes import FLOATS, INTEGERS
from ..runtime.shapes import declaring
from ..schedule.code import Line
from ..spec.model import Instance, Op, Operand
from .environment import bracketed
from .lines import source
from .op_facts import allows_any_order
from .op_interface import keywords, may_be_a_shape, only_written, result_class
from .op_programs import LoweredInstance
from .op_samples import separate_samples
from .op_shapes import real_symbols
from .op_text import entries, literal, stacked


def dtype_variables(op: Op, of_gradient: bool = False) -> dict[str, tuple[str, ...]]:
    """What kernels are told apart by. An op with no variable has its first input's dtype for one."""
    free = {variable.name: variable.allowed for variable in op.dtypes if variable.allowed}
    first = (op.outputs if of_gradient else op.inputs)[0].dtype
    return free or {first: (first,)}


def dtype_table(variables: Mapping[str, tuple[str, ...]], prefix: str = "") -> str:
    """As Python, with each whole family of dtypes by its name in `runtime.dtypes`."""
    table = []
    for variable, dtypes in variables.items():
        text = literal(dtypes)
        for name, family in [("FLOATS", FLOATS), ("INTEGERS", INTEGERS)]:
            text = (
                prefix + name if dtypes == family else text.replace(literal(family)[1:-1], f"*{prefix}{name}")
            )
        table.append(f"{literal(variable)}: {text}")
    return "{" + ", ".join(table) + "}"


def declaration(
    op: Op, lowered: Sequence[LoweredInstance], shapes: Sequence[str], show: Printer
) -> list[str]:
    """The arguments of `define` or `define_gradient`, after the registry. See `shapes.declaring`."""
    first, forward = op.instances[0], op.forward if isinstance(op, GradientOp) else None
    dtypes = f"dtypes={dtype_table(dtype_variables(op), '_rt.')}"
    attributes = _attributes(op)
    if forward is None:
        wide = {variable.name: variable.wide_of for variable in op.dtypes if variable.wide_of}
        facts = _named(wide=wide, wrt=op.grad and op.grad.wrt, saved=op.grad and op.grad.saved)
        facts += _named(saver=op.grad and op.grad.saver)
        head = [literal(op.name), dtypes, *facts, *_named(layouts=op.layouts)]
    else:
        head = ["_op", *[dtypes] * (dtype_variables(op) != dtype_variables(forward))]
        if (shared := _attributes(forward)) and attributes[: len(shared)] == shared:
            attributes[: len(shared)] = ["*_op.signature.attributes"]
    kinds, instances = _instances(op, lowered, shapes, show)
    lists = {
        "inputs": [_argument(op, operand, "input", show) for operand in first.inputs],
        "outputs": [_argument(op, operand, "output", show) for operand in first.outputs],
        "updates": [_argument(op, operand, "update", show) for operand in first.updates],
        "attributes": attributes,
        "instances": instances,
    }
    return [
        *head,
        *_named(kinds=kinds),
        *[f"result={result_class(op)}"] * bool(result_class(op)),
        *(stacked(items, f"{name}=[", "]", 1) for name, items in lists.items() if items),
    ]


def _named(**values: object) -> list[str]:
    """Keyword arguments, without those that have their default."""
    return [f"{name}={literal(value)}" for name, value in values.items() if value]


def _argument(op: Op, operand: Operand, role: str, show: Printer) -> str:
    name = operand.name
    declared = next(a for a in (op.outputs if role == "output" else op.inputs) if a.name == name)
    is_gradient = isinstance(op, GradientOp) and role == "output"
    fields = _named(
        tensor=operand.tensor.name != name and operand.tensor.name,
        flag=operand.present and operand.present.name,
        is_scalar=role == "input" and not operand.axes and name not in op.updates,
        gradient_of=isinstance(op, GradientOp) and is_gradient and op.wrt[op.outputs.index(declared)],
    )
    if role == "input" and name in only_written(op):
        fields.append(f"is_read={_function(FALSE, show)}")
    elif role == "input" and isinstance(op, GradientOp) and may_be_a_shape(op, name):
        fields.append(f"is_read={_function(op.values_needed[name], show)}")
    call = f"_rt.Argument({', '.join([literal(name), literal(declared.dtype), *fields])})"
    return source([Line(call)], 2).strip()


def _function(expr: Expr, show: Printer) -> str:
    return f"lambda s: {show(expr)}"


def _attributes(op: Op) -> list[str]:
    reals, printed = real_symbols(op), []
    for keyword in keywords(op):
        fields = _named(
            choices=keyword.choices, is_computed=keyword.is_computed, real=reals.get(keyword.name)
        )
        printed.append(
            bracketed([literal(keyword.name), literal(keyword.type), *fields], "_rt.Attribute(", ")", 2)
        )
    return printed


def declared_axes(operand: Operand) -> str:
    return ", ".join("*" * axis.group + "*".join(map(Printer(), axis.factors)) for axis in operand.axes)


def _instances(
    op: Op, lowered: Sequence[LoweredInstance], shapes: Sequence[str], show: Printer
) -> tuple[dict[str, tuple[str, ...]], list[str]]:
    """If they differ in nothing else, the kinds of dtype are given apart, and one instance stands for all."""
    kinds = {name: tuple(dict.fromkeys(each.kinds[name] for each in lowered)) for name in lowered[0].kinds}
    fields = [
        [*filter(None, [shape]), *_fields(op, i, show)] for i, shape in zip(lowered, shapes, strict=True)
    ]
    stems = [each.schedule.rsplit("_", len(kinds))[0] for each in lowered]
    listed = list(dict.fromkeys((literal(stem), *own) for stem, own in zip(stems, fields, strict=True)))
    if len(listed) * math.prod(map(len, kinds.values())) != len(lowered) or len(listed) > len(set(stems)):
        pairs = zip(lowered, fields, strict=True)
        kinds, listed = {}, [(literal(i.schedule), *own, *_named(kinds=i.kinds)) for i, own in pairs]
    return kinds, [_instance(each) for each in listed]


def _instance(fields: Sequence[str]) -> str:
    arrange = stacked if any("\n" in field for field in fields) else bracketed
    return arrange(fields, "_rt.Instance(", ")", 2)


def _fields(op: Op, lowered: LoweredInstance, show: Printer) -> list[str]:
    instance = lowered.instance
    fields = _named(
        rank=len({other.rank for other in op.instances}) > 1 and instance.rank,
        layout=instance.layout,
        places={a.name: _place(op, instance, a.dimension) for a in op.attributes if a.dimension},
        any_order=allows_any_order(instance),
        samples=separate_samples(instance),
    )
    if not isinstance(op, GradientOp):
        default = next(other for other in op.instances if other.rank == instance.rank)
        operands = (*instance.inputs, *instance.outputs)
        orders = {o.name: o.order for o in operands if list(o.order) != sorted(o.order)}
        fields.append(bracketed(entries(_axes(instance)), "axes={", "}", 3))
        if orders != declaring.orders(_axes(instance), _axes(default)):
            fields.append(bracketed(entries(orders), "orders={", "}", 3))
    if checks := [_check(instance, name, check, show) for name, check in lowered.checks.items()]:
        fields.append(stacked(checks, "checks=[", "]", 3))
    return fields


def _axes(instance: Instance) -> dict[str, str]:
    return {operand.name: declared_axes(operand) for operand in (*instance.inputs, *instance.outputs)}


def _place(op: Op, instance: Instance, dimension: str) -> tuple[str, int]:
    """An axis attribute speaks of the first of the op's own arguments whose groups it splits."""
    inputs = instance.inputs[1:] + instance.inputs[:1] if isinstance(op, GradientOp) else instance.inputs
    required_first = sorted(inputs, key=lambda operand: operand.present is not None)
    places = [
        (operand, position)
        for operand in (*required_first, *instance.outputs)
        for position, axis in enumerate(operand.axes)
        if any(isinstance(factor, Symbol) and factor.name == dimension for factor in axis.factors)
    ]
    operand, position = max(places, key=lambda place: any(axis.group for axis in place[0].axes))
    return operand.name, position


def _check(instance: Instance, schedule: str, check: Check, show: Printer) -> str:
    names = {operand.tensor: operand.name for operand in instance.inputs}
    fields = [
        *map(literal, (schedule, (check.violated.name, check.subscript.name), check.text)),
        f"limit={_function(check.divisor or check.size, show)}",
        *_named(
            is_division=check.divisor is not None,
            index=check.index_tensors and names[check.index_tensors[0]],
            every_call=check.per_call,
        ),
        *[f"is_safe={_function(check.safe_if, show)}"] * (check.safe_if is not FALSE),
    ]
    return bracketed(fields, "_rt.Check(", ")", 4)
