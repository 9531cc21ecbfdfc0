"""A Hypothesis strategy for specs that are valid by construction, and whose values stay of moderate size.

Every decision is a byte, and 0 is the plainest choice, so a failing spec shrinks to a short one.
"""

import ast
import re

import yaml
from hypothesis import strategies as st
from random_math import Math, dimension_of
from spec_forms import ATTRIBUTES, BLEND, DTYPES


def decisions(draw):
    """Endless bytes. Drawn one by one, most of Hypothesis's examples would be near copies of each other."""
    while True:
        yield from draw(st.binary(min_size=24, max_size=24))


@st.composite
def specs(draw, devices=("cpu",)):
    """The text of a file whose last op is called `fuzz`."""
    math = Math(decisions(draw))
    math.write()
    return _Spec(math, devices).text()


def _differentiable_names(node):
    """The names whose values flow into an expression, other than through a condition or a subscript."""
    match node:
        case ast.Name(name) | ast.Subscript(ast.Name(name)):
            return {name}
        case (
            ast.Call(ast.Name("floor" | "stop_gradient" | "argmax" | "argmin")) | ast.Compare() | ast.BoolOp()
        ):
            parts = []
        case ast.Call(ast.Name("where"), [_, *parts]) | ast.Call(_, parts):
            pass
        case ast.IfExp(_, if_true, if_false):
            parts = [if_true, if_false]
        case _:
            parts = ast.iter_child_nodes(node)
    return set().union(*map(_differentiable_names, parts))


class _Spec:
    """Declares what the math uses, in one of the many ways in which a caller may hold it."""

    def __init__(self, math, devices):
        self.math, self.devices = math, devices
        self.lines = "".join(f"{line}\n" for line in math.lines)
        self.words = set(re.findall(r"\w+", self.lines))
        self.inputs = {name: tensor for name, tensor in math.inputs.items() if name in self.words | math.kept}
        self.tensors = self.inputs | math.outputs
        self.axes = {name: list(dims) for name, (_, dims) in self.tensors.items()}
        self.optional = set()
        # Sizes come from the inputs that stay as they are.
        self.anchors = dict(self.inputs)
        for name in list(self.inputs)[1:]:
            self.vary(name)
        for name in math.outputs:
            if math.chance(0.08):
                self.merge(name)

    def known(self, without=None):
        return {dim for name, (_, dims) in self.anchors.items() if name != without for dim in dims}

    def vary(self, name):
        if not self.known(without=name) >= set(self.inputs[name][1]) or not name.startswith("x"):
            return
        if self.math.kind == "float" and self.math.chance(0.1):
            self.optional.add(name)
            del self.anchors[name]
        elif self.math.chance(0.1):
            self.merge(name)
            del self.anchors[name]

    def merge(self, name):
        axes = self.axes[name]
        if len(axes) > 1 and name not in self.math.passed_whole:
            at = self.math.below(len(axes) - 1)
            if not self.math.groups & set(axes[at : at + 2]) and axes[at] != axes[at + 1]:
                axes[at : at + 2] = [f"({axes[at]}, {axes[at + 1]})"]

    def starred(self, dim):
        return "*" * (dim in self.math.groups) + dim

    def declared(self, names):
        return {
            name: f"{self.tensors[name][0]}[{', '.join(map(self.starred, self.axes[name]))}]"
            + " = 0" * (name in self.optional)
            for name in names
        }

    def shapes(self):
        math = self.math
        used = {dimension_of(word) for word in self.words if re.fullmatch(r"[A-Z]|[a-z]2?", word)}
        used |= {dim for _, dims in self.tensors.values() for dim in dims} | math.sources
        for dim in sorted(used & {*math.dimensions, *math.windows} - set(math.derived)):
            if dim not in self.known():
                yield f"{self.starred(dim)} = {math.pick([3, 2, 4, 3, 1, 5, 9])}\n"
            elif dim not in math.groups and math.chance(0.04):
                yield f"{dim} = {math.pick([3, 2, 4, 16])}\n"
        yield from math.derived.values()

    def layouts(self):
        """One more layout, which comes first and so is the default."""
        fitting = [name for name, axes in self.axes.items() if len(set(axes)) == len(axes) > 1]
        if not fitting or not self.math.chance(0.2):
            return None
        chosen = self.math.some(fitting, 1)
        return {
            "turned": {name: ", ".join(self.math.shuffled(self.axes[name])) for name in chosen},
            "plain": {},
        }

    def gradient(self):
        math = self.math
        if math.kind != "float" or not math.chance(0.5):
            return None
        reached = {"y"}
        for statement in reversed(ast.parse(self.lines).body):
            if reached & _differentiable_names(getattr(statement, "target", None) or statement.targets[0]):
                reached |= _differentiable_names(statement.value)
        wrt = math.some([name for name in self.inputs if name in reached and name.startswith("x")], 1)
        saved = [name for name in math.outputs if math.chance(0.4)]
        return wrt and {"wrt": wrt, **({"saved": saved} if saved else {})}

    def text(self):
        math, shapes = self.math, "".join(self.shapes())
        words = self.words | set(re.findall(r"\w+", shapes))
        wide = {"U": "wide(T)"} if any(dtype == "U" for dtype, _ in self.tensors.values()) else {}
        has_groups = any(math.groups & set(dims) for _, dims in self.tensors.values())
        spec = {
            "op": "fuzz",
            "ranks": math.rank and (has_groups or "*" in shapes) and [math.rank],
            "devices": list(self.devices),
            "dtypes": {"T": [math.pick(DTYPES[math.kind])], **wide},
            "inputs": self.declared(self.inputs),
            "attrs": {name: declaration for name, declaration in ATTRIBUTES.items() if name in words},
            "outputs": self.declared(math.outputs),
            "updates": math.updates,
            "layouts": self.layouts(),
            "grad": self.gradient(),
        }
        text = yaml.safe_dump({k: v for k, v in spec.items() if v}, sort_keys=False, default_flow_style=None)
        for key, block in (("shapes", shapes), ("math", self.lines)):
            text += f"{key}: |\n" * bool(block) + "".join(f"  {line}\n" for line in block.splitlines())
        return f"{BLEND}---\n" * ("blend" in words) + text
