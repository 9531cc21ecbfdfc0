"""Builds an op's instances: one for each rank, layout and kind of dtype."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product

from ..errors import Report
from ..ir.kinds import Kind
from ..ir.nodes import Role, Symbol, Tensor
from ..ir.work import alike
from . import limits
from .binding import default_of
from .declared import DeclaredTensor, Layout, Spec, possible_dtypes
from .draft import Draft
from .integers import common_range
from .layouts import Arrangement
from .model import Axis, Instance, Operand
from .scope import Library, Scope
from .shapes import ATTRIBUTE_KINDS, defer_default, read_shapes
from .statements import read_math
from .syntax import defined_names
from .views import View, factors_of


def build_instances(
    name: str, spec: Spec, ranks: Sequence[int | None], library: Library
) -> Iterator[Instance]:
    variables = {name: spec.kinds(name) for name, variable in spec.dtypes.items() if variable.allowed}
    count = max(1, len(spec.ranks)) * len(spec.layouts) * math.prod(map(len, variables.values()))
    if count > limits.INSTANCES:
        message = f"ranks, layouts and kinds of dtype make {count:,} kernels of `{spec.keys.op}`"
        raise spec.keys.op.error(message, f"the limit is {limits.INSTANCES}")
    for rank in ranks:
        builders = [
            _Builder(name, spec, rank, dict(zip(variables, kinds, strict=True)), library)
            for kinds in alike(list(product(*variables.values())))
        ]
        yield from (builder.instance(layout) for layout in spec.layouts for builder in builders)


class _Builder:
    """Reads the shapes and the math once, in the declared order of axes."""

    def __init__(
        self, name: str, spec: Spec, rank: int | None, kinds: dict[str, Kind], library: Library
    ) -> None:
        statements = [*(spec.shapes.statements if spec.shapes else []), *spec.math.statements]
        written = [name for statement in statements for name in defined_names(statement)]
        self.spec = spec
        self.draft = Draft([*spec.inputs, *spec.outputs, *spec.attributes, *spec.dimensions, *written])
        self.scope = Scope(spec, rank, library, self.draft, (name,), kinds=kinds, broken=set(spec.broken))
        self.attributes: dict[str, tuple[Symbol, ...]] = {}

        report = Report()
        self.scope.claim_declared_names(report)
        report.raise_if_failed()
        self._declare_tensors()
        self._declare_attributes()
        read_shapes(self.scope, report)
        read_math(self.scope, report)
        report.raise_if_failed()
        self._check_sizes(report)
        report.raise_if_failed()

    def _declare_tensors(self) -> None:
        spec, scope, draft = self.spec, self.scope, self.draft
        for name, dimension in spec.dimensions.items():
            scope.new_dimension(name, dimension.group)
        scope.views.update({name: self._view(tensor, Role.INPUT) for name, tensor in spec.inputs.items()})
        scope.outputs.update({name: self._view(tensor, Role.OUTPUT) for name, tensor in spec.outputs.items()})
        for name in spec.updates:
            old = _tensor(scope.views[name])
            new = Tensor(draft.fresh_name(f"new_{name}"), old.kind, old.dims, Role.UPDATE)
            draft.new_values[old] = new
            if old in draft.ranges:
                draft.ranges[new] = draft.ranges[old]
        draft.merged_axes += [
            axis.factors for view in scope.views.values() if not view.present for axis in view.axes
        ]
        draft.learn()

    def _view(self, declared: DeclaredTensor, role: Role) -> View:
        scope = self.scope
        axes = tuple(axis for entry in declared.axes for axis in scope.declared_axes(entry))
        tensor = Tensor(
            scope.new_name(declared.name), scope.kind_of(declared.argument.dtype), factors_of(axes), role
        )
        if tensor.kind == Kind.INT:
            self.draft.ranges[tensor] = common_range(
                possible_dtypes(declared.argument.dtype, self.spec.dtypes)
            )
        if not declared.argument.optional:
            return View(tensor, axes, declared.dims, updated=declared.name in self.spec.updates)
        present = self.draft.symbol(self.draft.fresh_name(f"has_{declared.name}"), Kind.BOOL)
        return View(tensor, axes, declared.dims, present=present, default=default_of(declared, tensor.kind))

    def _declare_attributes(self) -> None:
        scope = self.scope
        for name, declared in self.spec.attributes.items():
            attribute = declared.attribute
            if attribute.type not in ATTRIBUTE_KINDS:
                scope.settings[name] = attribute
                continue
            per_axis = attribute.type == "ints"
            symbols = self.attributes[name] = scope.new_symbols(
                name, ATTRIBUTE_KINDS[attribute.type], per_axis
            )
            if declared.formula:
                defer_default(scope, declared, symbols)
            else:
                scope.values[name] = symbols if per_axis else symbols[0]

    def _check_sizes(self, report: Report) -> None:
        for name, dimension in self.spec.dimensions.items():
            if not self.draft.unknown.isdisjoint(factors_of(self.scope.axes_of(name))):
                hint = f"no required input fixes it, so define it under `shapes`: `{name} = ...`"
                report.add(dimension.mention.error(f"nothing gives `{name}` its size", hint))

    def instance(self, layout: Layout) -> Instance:
        spec, scope, draft = self.spec, self.scope, self.draft
        tensors = {
            name: _tensor(view)
            for name, view in (scope.views | scope.outputs).items()
            if name in layout.orders
        }
        orders = {tensors[declared.name]: self._factor_order(declared, layout) for declared in spec.tensors}
        arrangement = Arrangement(draft, orders | {new: orders[old] for old, new in draft.new_values.items()})

        def operand(declared: DeclaredTensor, tensor: Tensor) -> Operand:
            axes = self._axes(declared, layout)
            in_default = list(self._axes(declared, spec.layouts[0]))
            present = scope.views[declared.name].present
            assert present is None or isinstance(present, Symbol)
            order = tuple(map(in_default.index, axes))
            return Operand(declared.name, arrangement.tensor(tensor), tuple(axes.values()), order, present)

        return Instance(
            rank=scope.rank,
            layout=next(iter(layout.names), None),
            kinds={name: scope.kind_of(name) for name in spec.dtypes},
            inputs=tuple(operand(declared, tensors[name]) for name, declared in spec.inputs.items()),
            outputs=tuple(operand(declared, tensors[name]) for name, declared in spec.outputs.items()),
            updates=tuple(
                operand(spec.inputs[name], draft.new_values[tensors[name]]) for name in spec.updates
            ),
            attributes=self.attributes,
            steps=arrangement.steps(),
            program=arrangement.program(),
        )

    def _axes(self, declared: DeclaredTensor, layout: Layout) -> dict[tuple[int, int], Axis]:
        """The axes in a layout's order, by their declared entry and their number within it."""
        return {
            (position, number): axis
            for position in layout.orders[declared.name]
            for number, axis in enumerate(self.scope.declared_axes(declared.axes[position]))
        }

    def _factor_order(self, declared: DeclaredTensor, layout: Layout) -> list[int]:
        axes = self._axes(declared, layout)
        factors = [(key, number) for key, axis in axes.items() for number in range(len(axis.factors))]
        return [sorted(factors).index(factor) for factor in factors]


def _tensor(view: View) -> Tensor:
    assert isinstance(view.content, Tensor)
    return view.content
