"""The dtype of each value, as the Python expression that a schedule evaluates to get it."""

from collections.abc import Sequence

from ..ir.build import product
from ..ir.kinds import Kind
from ..ir.nodes import Expr, Read, Reduce, Role, Tensor, walk
from ..ir.program import Statement
from .python import python
from .selections import WideScatter


class DTypes:
    def __init__(self, statements: Sequence[Statement]) -> None:
        self._values = {statement.target.name: statement.value for statement in statements}
        self._wide = {statement.target.name for statement in statements if isinstance(statement, WideScatter)}

    def of(self, value: Expr) -> str:
        """The dtype that a value is computed in."""
        if value.kind not in (Kind.INT, Kind.COMPLEX):
            return {Kind.BOOL: 'np.dtype("bool")', Kind.INDEX: 'np.dtype("int64")', Kind.FLOAT: "plan.real"}[
                value.kind
            ]
        sources = [f"{name}.dtype" for name in dict.fromkeys(self._sources(value))]
        if value.kind is Kind.COMPLEX:
            sources.append("plan.real")
        return sources[0] if len(sources) == 1 else f"np.result_type({', '.join(sources)})"

    def stored(self, temporary: Tensor) -> str:
        value = self._values[temporary.name]
        if temporary.name in self._wide:
            return 'np.dtype("float64")'
        if isinstance(value, Reduce) and value.op in ("argmax", "argmin"):
            return self.positions(value)
        return "plan.real" if temporary.kind is Kind.FLOAT else self.of(value)

    @staticmethod
    def positions(search: Reduce) -> str:
        return f"plan.positions({python(product(index.extent for index in search.indices))})"

    def _sources(self, value: Expr) -> list[str]:
        """The inputs whose dtypes NumPy would promote to get this value's."""
        names = []
        for node in walk(value, descend=lambda node: node.kind is value.kind and not isinstance(node, Read)):
            if isinstance(node, Read) and node.kind is value.kind:
                is_temporary = node.tensor.role is Role.TEMPORARY
                names += self._sources(self._values[node.tensor.name]) if is_temporary else [node.tensor.name]
        return names
