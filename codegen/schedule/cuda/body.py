"""Prints expressions as operations on `simt`'s tiles."""

from collections.abc import Mapping, Sequence

from ...ir.functions import FUNCTIONS
from ...ir.kinds import Kind
from ...ir.nodes import Call, Const, Expr, Index, Read, Symbol, Tensor, walk
from ...ir.printing import Code, Printer, apply, infix, prefix
from ...ir.program import Statement
from ..code import Body, Line

_OPERATORS = {"and": "&", "or": "|", "not": "~", "exact_div": "//"}
_RENAMED = {"abs": "absolute"}
_LONGEST_TARGETS = 88  # in characters: what is left of an `=` cannot be broken


class _Sizes(Printer):
    def function(self, node: Call, args: list[Code]) -> Code:
        return apply(f"simt.{_RENAMED.get(node.function, node.function)}", *args)


def _shaping(dims: Sequence[Expr], views: Mapping[str, str]) -> Line:
    sizes, tensors = ", ".join(map(_Sizes(), dims)), ", ".join(views.values())
    if len(views) == 1:
        return Line(f"{', '.join(views)} = {tensors}.shaped({sizes})")
    return Line(f"{', '.join(views)} = simt.shaped(({tensors}), {sizes})")


class TileBody(Body):
    vocabulary = "simt"
    names_every_read = False  # a subscript is as short as a name

    def __init__(self, statements: Sequence[Statement]) -> None:
        super().__init__(statements)
        self.views: dict[Tensor, str] = {}  # the tensors loaded or stored so far

    def view(self, tensor: Tensor) -> str:
        """Merging axes may leave a kernel with two shapes of one tensor."""
        if tensor not in self.views:
            is_first = all(other.name != tensor.name for other in self.views)
            self.views[tensor] = tensor.name if is_first else self.names.new(tensor.name)
        return self.views[tensor]

    def shapes(self) -> list[Line]:
        """The lines that give the tensors their dimensions. Print the rest first."""
        views = self.views.items()
        self.symbols |= {n: None for tensor, _ in views for n in walk(*tensor.dims) if isinstance(n, Symbol)}
        alike: dict[tuple[Expr, ...], list[dict[str, str]]] = {}
        for tensor, name in views:
            lines = alike.setdefault(tensor.dims, [])
            if not lines or len(", ".join([*lines[-1], name])) > _LONGEST_TARGETS:
                lines.append({})
            lines[-1][name] = tensor.name
        return [_shaping(dims, names) for dims, lines in alike.items() if dims for names in lines]

    def type_of(self, dtype: str, wish: str = "") -> str:
        """The name of the cast to a dtype that the schedule computes."""
        if dtype == 'np.dtype("int64")':
            return "simt.int64"
        return self.constant(wish or ("REAL" if dtype == "plan.real" else "TYPE"), dtype)

    def typed(self, value: Expr) -> str:
        """The value as a tile, even if it is a bare number."""
        if not isinstance(value, Const):
            return self(value)
        dtype = {Kind.FLOAT: "plan.real", Kind.INDEX: 'np.dtype("int64")', Kind.BOOL: 'np.dtype("bool")'}
        return apply(self.type_of(dtype[value.kind]), self(value)).text

    def subscripts(self, element: Read) -> list[str]:
        """A bare index is trusted to be inside, so one of another dimension is marked."""
        pairs = zip(element.subscripts, element.tensor.dims, strict=True)
        return [
            f"simt.unproven({self(s)})" if isinstance(s, Index) and s.extent is not dim else self(s)
            for s, dim in pairs
        ]

    def read(self, node: Read) -> Code:
        return Code(f"{self.view(node.tensor)}[{', '.join(self.subscripts(node)) or '()'}]")

    def call(self, node: Call) -> Code:
        args = [self.code(arg) for arg in node.args]
        if node.function == "to_float":
            return apply(self.type_of("plan.real"), *args)
        if node.function == "to_index" and node.args[0].kind is Kind.INDEX:
            return args[0]
        values = node.args[1:] if node.function == "where" else node.args
        if all(isinstance(value, Const) for value in values) and node.kind is not Kind.INDEX:
            is_real = node.kind is Kind.FLOAT
            args[-1] = apply(self.type_of("plan.real"), args[-1]) if is_real else Code(self.typed(values[-1]))
        elif (
            node.function == "pow"
            and isinstance(exponent := node.args[1], Const)
            and exponent.value in range(5)
        ):
            args[1] = Code(str(int(exponent.value)))  # so that it is multiplied out
        operator = _OPERATORS.get(node.function) or FUNCTIONS[node.function].operator
        if operator is None:
            return apply(f"simt.{_RENAMED.get(node.function, node.function)}", *args)
        return prefix(operator, args[0]) if len(args) == 1 else infix(args[0], operator, args[1])
