"""The statements of `math`."""

from __future__ import annotations

import ast
from dataclasses import replace
from string import digits

from ..errors import Report, listed
from ..ir.build import ONE, ZERO
from ..ir.kinds import Kind
from ..ir.nodes import Expr, Index, Read, Role, Tensor, depth
from ..ir.program import Assign, Scatter, Source, Statement
from ..ir.work import spend
from . import limits
from .calls import Calls, has_reduction
from .casts import Mismatch, apply, cast, stored
from .declared import Dim
from .elements import position_of, subscript_nodes
from .integers import fit_constants, range_of
from .literals import read_name
from .model import Axis
from .scope import Scope
from .syntax import defined_names
from .views import View, by_axis, factors_of, reshape


def read_math(scope: Scope, report: Report) -> None:
    spec = scope.spec
    for statement in spec.math.statements:
        reader = _Statement(scope, statement)
        with report.collecting(), scope.defining(statement), reader.at(statement):
            reader.read_statement()
    if report.failed:
        return
    for name, tensor in spec.outputs.items():
        if name not in scope.views:
            unused = [
                target for target in scope.views if target not in spec.inputs and target not in spec.outputs
            ]
            hint = f"it defines {listed(unused)}" if unused else ""
            report.add(tensor.key.error(f"the math never defines the output `{name}`", hint))
    for name, key in zip(spec.updates, spec.keys.updates, strict=True):
        if scope.views[name].content not in scope.draft.written:
            report.add(key.error(f"the math never writes `{name}`"))


def _check_size(value: Expr) -> None:
    """Calls on elements can multiply an expression, since each use of an argument repeats it."""
    if depth(value) > limits.EXPRESSION_DEPTH or value.written_size > limits.EXPRESSION_NODES:
        raise Mismatch(
            f"with its calls expanded, this nests more than {limits.EXPRESSION_DEPTH} deep "
            f"or has more than {limits.EXPRESSION_NODES:,} parts",
            "name some of its parts",
        )


class _Statement(Calls):
    def __init__(self, scope: Scope, node: ast.stmt) -> None:
        super().__init__(scope, read_math)
        self.node = node

    @property
    def source(self) -> Source:
        return self.scope.call_site or self.snippet.source(self.node)

    def read_statement(self) -> None:
        match self.node:
            case ast.Assign([ast.Name() | ast.Tuple() as target], value) if callee := self.whole_call(value):
                targets = target.elts if isinstance(target, ast.Tuple) else [target]
                if len(targets) != len(callee.spec.outputs):
                    gives = listed(callee.spec.outputs) if callee.spec.outputs else "no outputs"
                    raise Mismatch(f"`{callee.name}` gives {gives}", "name each output, or write `_` for it")
                for written, result in zip(targets, self.results(callee, value), strict=True):
                    with self.at(written):
                        self._name_result(written, result)
            case ast.Expr(value) if (callee := self.whole_call(value)) and callee.spec.updates:
                self.results(callee, value)
            case ast.Assign([((ast.Name() as name) | ast.Subscript(ast.Name() as name)) as target], value):
                self._assign(name, target, value)
            case ast.AugAssign(
                ((ast.Name() as name) | ast.Subscript(ast.Name() as name)) as target,
                ast.Add() | ast.Sub() as sign,
                value,
            ):
                self._accumulate(name, target, self.operator(sign), value)
            case ast.Assign([ast.Tuple()], ast.Call(ast.Name(function)) as call):
                self.call(function, call)
                raise Mismatch("only a call of an op on whole tensors gives several results")
            case other:
                hint = {
                    ast.Assert: "an assert goes under `shapes`",
                    ast.If: "write `a if condition else b`",
                    ast.For: "an index is its own loop: it runs over its dimension",
                    ast.AugAssign: "only `+=` and `-=` accumulate",
                }.get(type(other), "")
                raise Mismatch("expected a statement such as `y[n, c] = ...`", hint)

    def _emit(self, statement: Statement) -> None:
        if len(self.scope.draft.statements) >= limits.STATEMENTS:
            raise Mismatch(f"with its calls expanded, the op has more than {limits.STATEMENTS} statements")
        self.scope.draft.statements.append(replace(statement, source=self.source))

    def _right_side(self, node: ast.expr, kind: Kind | None, name: str) -> Expr:
        value = self.scalar(node)
        self.check_indices()
        with self.at(node):
            _check_size(value)
            value = fit_constants(value, self.scope.draft.ranges)
            return value if kind is None else stored(value, kind, name)

    def _check_target(self, node: ast.Name) -> None:
        scope, name = self.scope, read_name(self.snippet.part(node))
        if name in scope.spec.inputs and name not in scope.spec.updates:
            raise self.snippet.error(
                node, f"`{name}` is an input", "list it under `updates` to write it in place"
            )
        if (
            scope.views[name].content in scope.draft.written
            if name in scope.spec.updates
            else name in scope.views
        ):
            hint = "one statement defines all of a tensor; `where(...)` picks between cases"
            raise self.snippet.error(node, f"`{name}` is already defined", hint)

    def _declared_dims(self, name: str) -> tuple[Dim, ...] | None:
        declared = self.scope.spec.inputs.get(name) or self.scope.spec.outputs.get(name)
        return declared.dims if declared else None

    def _left_side(self, name: str, target: ast.expr) -> list[ast.Name]:
        """The bare indices on the left of `=`."""
        declared = self._declared_dims(name)
        if not isinstance(target, ast.Subscript):
            if declared:
                raise self.snippet.error(target, f"`{name}` needs subscripts", self.declaration(name))
            return []
        if declared is not None:
            self.check_count(target, declared)
        for position, node in enumerate(subscript_nodes(target)):
            dimension = self.index_of(node)
            if (
                isinstance(node, ast.Name)
                and declared
                and not (dimension and self.matches(dimension, declared[position]))
            ):
                raise self.wrong_index(node, declared[position], name)
            if isinstance(node, ast.Name) and not dimension:
                hint = "an index is a dimension's name in lower case"
                raise self.snippet.error(node, f"unknown index `{node.id}`", hint)
            if not isinstance(node, ast.Name):
                hint = "pick between cases with `where(...)`, or scatter into an updated input with `+=`"
                raise self.snippet.error(node, "the left of `=` takes only bare indices", hint)
            if node.id in self.left:
                hint = f"a second index over `{dimension}` is `{str(dimension).lower()}2`"
                raise self.snippet.error(node, f"`{node.id}` is on the left twice", hint)
            self.left[node.id] = node
        return list(self.left.values())

    def _assign(self, node: ast.Name, target: ast.expr, right: ast.expr) -> None:
        scope, name = self.scope, node.id
        self._check_target(node)
        left = self._left_side(name, target)
        declared = scope.spec.inputs.get(name) or scope.spec.outputs.get(name)
        if declared is None:
            with self.at(node):
                scope.claim(name, "a temporary", subscripted=bool(left))
        value = self._right_side(right, scope.kind_of(declared.argument.dtype) if declared else None, name)
        indices = tuple(index for written in left for index in self.indices(written))
        dims = declared.dims if declared else tuple(str(self.index_of(written)) for written in left)
        self._define(name, dims, indices, value)

    def _define(self, name: str, dims: tuple[Dim, ...], indices: tuple[Index, ...], value: Expr) -> None:
        scope = self.scope
        if name in scope.spec.updates:
            self._overwrite(scope.views[name], indices, value)
            return
        declared = scope.spec.outputs.get(name)
        entries = declared.axes if declared else [(dim,) for dim in dims]
        axes = tuple(axis for entry in entries for axis in scope.declared_axes(entry))
        if scope.elementwise:
            scope.views[name] = View(value, axes, dims)
            return
        if name in scope.outputs:
            view = scope.outputs[name]
        else:
            tensor = Tensor(scope.new_name(name), value.kind, factors_of(axes), Role.TEMPORARY)
            scope.draft.ranges[tensor] = range_of(value, scope.draft.ranges)
            view = View(tensor, axes, dims)
        assert isinstance(view.content, Tensor)
        self._emit(Assign(view.content, indices, value))
        scope.views[name] = view

    def _whole_indices(self, view: View, subscripts: tuple[Expr, ...]) -> tuple[Index, ...] | None:
        """The tensor's indices, if these subscripts reach each of its elements once."""
        assert isinstance(view.content, Tensor)
        sizes = self.scope.draft.sizes(view.content.dims)
        indices = [
            Index(f"only{number}", ONE) if size is ONE and subscript is ZERO else subscript
            for number, (subscript, size) in enumerate(zip(view.locate(subscripts), sizes, strict=True))
        ]
        bare = tuple(index for index in dict.fromkeys(indices) if isinstance(index, Index))
        return bare if self.scope.draft.sizes(index.extent for index in bare) == sizes else None

    def _overwrite(self, view: View, indices: tuple[Index, ...], value: Expr) -> None:
        draft = self.scope.draft
        assert isinstance(view.content, Tensor)
        whole = self._whole_indices(view, tuple(map(position_of, indices)))
        if whole is None:
            raise Mismatch("a called op can overwrite only a tensor whose dimensions match its own")
        self._emit(Assign(draft.new_values[view.content], whole, value))
        draft.written.add(view.content)

    def _accumulate(self, node: ast.Name, target: ast.expr, sign: str, right: ast.expr) -> None:
        scope, draft, name = self.scope, self.scope.draft, node.id
        if name not in scope.spec.updates:
            hint = "list it under `updates`" if name in scope.spec.inputs else "write `= sum(...)`"
            raise self.snippet.error(
                node, f"only an updated input accumulates, and `{name}` is not one", hint
            )
        self._check_target(node)
        view = scope.views[name]
        assert isinstance(view.content, Tensor)
        if isinstance(target, ast.Subscript):
            subscripts = self.subscripts(target, view)
            self.left = dict(self.mentioned)
            if has_reduction(*subscripts):
                raise self.snippet.error(
                    target, "the left of `+=` cannot hold a reduction", "give it a statement of its own"
                )
        else:
            self._left_side(name, target)
            subscripts = ()
        if view.kind == Kind.BOOL:
            raise self.snippet.error(node, f"`{name}` holds truth values, which do not add up")
        value = self._right_side(right, view.kind, name)
        indices = tuple(index for written in self.left.values() for index in self.indices(written))
        whole = self._whole_indices(view, subscripts)
        if whole is not None and all(index in whole or index.extent is ONE for index in indices):
            self._emit(
                Assign(draft.new_values[view.content], whole, apply(sign, self.read(view, subscripts), value))
            )
        else:
            # Negated at full width, since the value's dtype may be narrower than the tensor's.
            value = value if sign == "add" else apply("neg", cast(value, Kind.INDEX))
            new_value = draft.new_values[view.content]
            self._emit(Scatter(new_value, view.locate(subscripts), indices, value, old=view.content))
        draft.written.add(view.content)

    def _name_result(self, node: ast.expr, result: View) -> None:
        scope, draft = self.scope, self.scope.draft
        if not isinstance(node, ast.Name):
            raise Mismatch("the result of a call on whole tensors takes a bare name")
        if (name := node.id) == "_":
            return
        self._check_target(node)
        declared = scope.spec.inputs.get(name) or scope.spec.outputs.get(name)
        if declared is None:
            scope.claim(name, "a temporary", subscripted=bool(result.axes))
            scope.views[name] = result
            if isinstance(result.content, Tensor):
                draft.labels[result.content] = scope.new_name(name)
            self._borrow_dimensions(name)
            return

        axes = [axis for entry in declared.axes for axis in scope.declared_axes(entry)]
        if len(axes) != len(result.axes) or any(
            (own.group or its.group) and own != its for own, its in zip(axes, result.axes, strict=True)
        ):
            raise Mismatch(f"the axes of this result do not fit `{name}`", self.declaration(name))
        for own, its in zip(axes, result.axes, strict=True):
            draft.equate(
                own.factors, its.factors, f"`{name}` must have the sizes of what it is given", self.source
            )
        axes = [Axis(draft.sizes(axis.factors), axis.group) for axis in axes]
        indices = scope.indices_over(factors_of(axes))
        parts = zip(by_axis(tuple(map(position_of, indices)), axes), axes, result.axes, strict=True)
        subscripts = [
            s for part, own, its in parts for s in reshape(part, own.factors, draft.sizes(its.factors))
        ]
        value = stored(self.read(result, tuple(subscripts)), scope.kind_of(declared.argument.dtype), name)
        if not self._adopt(name, indices, value):
            self._define(name, declared.dims, indices, value)

    def _borrow_dimensions(self, result: str) -> None:
        """A result may be subscripted by the index of a dimension that only the callee has."""
        scope, taken = self.scope, set(self.scope.bare_names())
        spend(len(self.snippet.text))
        written = {
            index.id.rstrip(digits)
            for statement in self.snippet.statements
            for node in ast.walk(statement)
            if isinstance(node, ast.Subscript) and defined_names(node) == [result]
            for index in ast.walk(node.slice)
            if isinstance(index, ast.Name) and index.id not in taken
        }
        for name, extent in self.result_extents.items():
            if name.lower() in written and scope.is_free_for_dimension(name):
                scope.claim_dimension(name)
                scope.extents[name] = extent

    def _adopt(self, name: str, indices: tuple[Index, ...], value: Expr) -> bool:
        """Has the called op write the output itself, if `value` would only copy its result."""
        scope, draft = self.scope, self.scope.draft
        output = scope.outputs[name].content if name in scope.outputs else None
        if not (isinstance(output, Tensor) and isinstance(value, Read) and draft.is_temporary(value.tensor)):
            return False
        same_sizes = draft.sizes(value.tensor.dims) == draft.sizes(output.dims)
        if (
            not same_sizes
            or value.kind != output.kind
            or value.subscripts != tuple(map(position_of, indices))
        ):
            return False
        draft.renamed[value.tensor] = output
        scope.views[name] = scope.outputs[name]
        return True
