"""Sizes and flags as the Python that a schedule evaluates."""

from ..ir.build import is_call
from ..ir.kinds import Kind
from ..ir.nodes import Call, Const, Expr, Symbol
from ..ir.printing import STEPS_PER_PART, Binding, Code, Printer, apply, infix, prefix
from ..ir.work import foresee


class PythonPrinter(Printer):
    def call(self, node: Call) -> Code:
        foresee(STEPS_PER_PART * (node.written_size - 1))
        return super().call(node)

    def function(self, node: Call, args: list[Code]) -> Code:
        match node.function:
            case "where":
                condition, chosen, other = (arg.within(Binding.OR) for arg in args)
                return Code(f"{chosen} if {condition} else {other}", Binding.CONDITIONAL)
            case "maximum" | "minimum":
                return apply(node.function[:3], *args)
            case "abs":  # a spec may have given that name to an argument
                return apply("max", args[0], prefix("-", args[0]))
            case "exact_div":
                return infix(args[0], "//", args[1])
        return super().function(node, args)


def python(expr: Expr, within: Binding = Binding.OR) -> str:
    return PythonPrinter().code(expr).within(within)


def is_plannable(size: Expr) -> bool:
    """Whether it is arithmetic on integers that a plan knows, and cannot fail."""
    if is_call(size, "floordiv", "mod"):
        is_total = isinstance(divisor := size.children[1], Const) and divisor.value != 0
    else:
        is_total = isinstance(size, Const | Symbol) or is_call(size, "add", "sub", "mul", "neg")
    return is_total and size.kind is Kind.INDEX and all(map(is_plannable, size.children))
