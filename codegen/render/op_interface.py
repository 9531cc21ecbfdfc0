"""An op's Python interface: its parameters, and the words that document them."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass

from ..ir.nodes import TRUE
from ..passes import GradientOp
from ..runtime.shapes.signature import AttributeType
from ..runtime.wording import listing
from ..spec.model import Argument, Attribute, Op
from .op_facts import has_sum, reads_old_value
from .op_text import literal

_TEXT_WIDTH = 100
_ANNOTATIONS = {"ints": "_rt.Ints", "padding": "_rt.Padding", "axis": "int"}


@dataclass(frozen=True)
class Keyword:
    """An attribute of the spec, or one of the call's own keywords."""

    name: str
    type: AttributeType
    description: str
    default: str = ""  # as Python; empty if it is required
    choices: tuple[str, ...] = ()

    @property
    def is_computed(self) -> bool:
        return self.default == "None"


def keywords(op: Op) -> list[Keyword]:
    found = [_keyword(attribute) for attribute in op.attributes]
    if op.layouts:
        aliases = tuple(alias for names in op.layouts for alias in names)
        description = listing(" = ".join(map(literal, names)) for names in op.layouts)
        found.append(Keyword("layout", "choice", description, literal(aliases[0]), aliases))
    forward = op.forward if isinstance(op, GradientOp) else op
    if any(has_sum(instance.program) for instance in (forward.instances[0], op.instances[0])):
        found.append(Keyword("precise", "bool", "turns off fast algorithms such as Winograd's", "False"))
    if op.updates:
        found.append(
            Keyword("use_locking", "bool", "whether to hold the lock of an updated Variable", "True")
        )
    if only_written(op):
        found.append(Keyword("validate_shape", "bool", "if False, a Variable may take a new shape", "True"))
    if isinstance(op, GradientOp):
        description = f"{listing(map(literal, op.wrt))}, or a tuple of names; only these are computed"
        found.append(Keyword("wrt", "wrt", description, "None", op.wrt))
    return found


def _keyword(attribute: Attribute) -> Keyword:
    default = "" if attribute.required else literal(attribute.default)
    return Keyword(attribute.name, attribute.type, attribute.declaration, default, attribute.choices)


def only_written(op: Op) -> list[str]:
    """The updated inputs whose old values are never read."""
    return [name for name in op.updates if not any(reads_old_value(i, name) for i in op.instances)]


def may_be_a_shape(op: Op, name: str) -> bool:
    return isinstance(op, GradientOp) and op.values_needed.get(name, TRUE) is not TRUE


def result_class(op: Op) -> str:
    """The name of the named tuple, if there are several results."""
    words = "".join(word[:1].upper() + word[1:] for word in op.name.split("_"))
    return f"{words}Result" if len(op.results) > 1 else ""


def parameters(op: Op, annotated: bool, builtin: Callable[[str], str] = str) -> list[str]:
    """The parameters of the op's function, as Python."""

    def parameter(name: str, annotation: str, default: str) -> str:
        if annotated:
            return f"{name}: {annotation} = {default}" if default else f"{name}: {annotation}"
        return f"{name}={default}" if default else name

    saved = op.saved if isinstance(op, GradientOp) else ()
    positional, has_default = [], False
    for argument in op.inputs:
        if argument.name not in saved:
            has_default = has_default or argument.optional  # Python allows no required one after it
            annotation = "_rt.Array | None" if argument.optional else "_rt.Array"
            positional.append(parameter(argument.name, annotation, "None" * has_default))
    named = [parameter(k.name, _annotation(k, builtin), k.default) for k in keywords(op)]
    named += [parameter(name, "_rt.Array | None", "None") for name in (*saved, *["out"] * bool(op.outputs))]
    return [*positional, "*", *named]


def _annotation(keyword: Keyword, builtin: Callable[[str], str]) -> str:
    text = builtin("str")
    if keyword.type == "wrt":
        annotation = f"{text} | {builtin('tuple')}[{text}, ...]"
    elif keyword.type == "choice":
        annotation = text
    else:
        annotation = _ANNOTATIONS.get(keyword.type, keyword.type)
        annotation = annotation if annotation.startswith("_") else builtin(annotation)
    return annotation + " | None" * keyword.is_computed


def input_notes(op: Op, argument: Argument) -> str:
    notes = [argument.declaration]
    notes += ["optional"] * argument.optional + ["updated in place"] * (argument.name in op.updates)
    if isinstance(op, GradientOp):
        notes += ["saved from the forward call"] * (argument.name in op.saved)
        notes += ["or its shape where that will do"] * (
            may_be_a_shape(op, argument.name) and argument.name not in op.saved
        )
    return ", ".join(notes)


def dtype_notes(op: Op) -> dict[str, str]:
    return {v.name: f"wide({v.wide_of})" if v.wide_of else ", ".join(v.allowed) for v in op.dtypes}


def wrapped(line: str) -> list[str]:
    if len(line) <= _TEXT_WIDTH:
        return [line]
    margin = " " * (len(line) - len(line.lstrip()) + 4)
    return textwrap.wrap(
        line, _TEXT_WIDTH, subsequent_indent=margin, break_long_words=False, break_on_hyphens=False
    )


def documentation(op: Op) -> str:
    """The text of the function's docstring."""
    arguments = {argument.name: input_notes(op, argument) for argument in op.inputs}
    arguments |= {keyword.name: keyword.description for keyword in keywords(op)}
    if op.outputs:
        arguments["out"] = "where to write the result" + "s, as a tuple" * (len(op.outputs) > 1)
    returns = {o.name: o.declaration for o in op.outputs} or dict.fromkeys(op.updates, "as it was given")
    sections = {
        "Math": op.math.strip().splitlines(),
        **{
            title: [f"{name}: {note}" for name, note in notes.items()]
            for title, notes in [("Args", arguments), ("Returns", returns), ("Dtypes", dtype_notes(op))]
        },
    }
    blocks = [
        f"{title}:" + "".join(f"\n    {row}" for line in lines for row in wrapped(line))
        for title, lines in sections.items()
        if lines
    ]
    return "\n\n".join([op.doc.strip() or f"The op `{op.name}`.", *blocks])
