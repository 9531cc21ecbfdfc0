"""Parses the declaration of one tensor, one attribute or one layout."""

import ast
import re
from collections.abc import Collection, Mapping
from typing import Any, cast, get_args

from ..errors import SpecError, listed, suggest
from .declared import DeclaredAttribute, DeclaredTensor, Dim, Dimension, Formula, Layout
from .document import Sequence, Tree
from .literals import read_attribute, read_name, read_real
from .model import Argument, Attribute, AttributeType
from .names import usable_name
from .schema import DTYPE_KINDS
from .syntax import Snippet, parse_expression
from .text import Text

_DECLARATION = re.compile(
    r"(?P<type>\w+)\s*+(?P<brackets>\[[^\[\]]*\])?\s*+(?:=\s*(?P<default>\S.*))?", re.DOTALL
)
_CHOICE = re.compile(r"""(["']?)([\w.+-]+)\1""")


def _split(text: Text, form: str) -> tuple[Text, Text | None, Text | None]:
    """The type, the brackets and the default of a declaration."""
    found = _DECLARATION.fullmatch(text.rstrip())
    if found is None:
        raise text.error(f"cannot read the declaration `{text}`", form)
    brackets, default = (
        text.part(*found.span(name)) if found[name] else None for name in ("brackets", "default")
    )
    return text.part(*found.span("type")), brackets, default


def check_dimension_name(name: str, where: Text) -> None:
    if not name[0].isupper():
        raise where.error(
            f"a dimension starts with a capital, unlike `{name}`", f"write `{name.capitalize()}`"
        )
    if name[-1].isdigit():
        raise where.error(
            f"a dimension cannot end in a digit, as `{name}` does", "a digit marks a second index"
        )


def _axis(snippet: Snippet, node: ast.expr) -> list[tuple[Dim, bool, Text]]:
    """Each dimension of one axis: its name or size, whether it is starred, and where it is."""
    where = snippet.part(node)
    match node:
        case ast.Constant(value=int(size)) if not isinstance(size, bool) and size < 2**63:
            return [(size, False, where)]
        case ast.Name() | ast.Starred(value=ast.Name()):
            name = read_name(snippet.part(node.value) if isinstance(node, ast.Starred) else where)
            check_dimension_name(name, where)
            return [(name, isinstance(node, ast.Starred), where)]
        case ast.Tuple(elts=[_, *_] as factors) if all(
            isinstance(f, ast.Name | ast.Constant) for f in factors
        ):
            return [dim for factor in factors for dim in _axis(snippet, factor)]
    hint = "an axis is `N`, `3`, `*S` or `(G, C)`; give a computed size a name, and define it under `shapes`"
    raise where.error(f"`{where}` is not an axis", hint)


def declare_tensor(
    key: Text, text: Text, dtypes: Collection[str], dimensions: dict[str, Dimension]
) -> DeclaredTensor:
    """Also enters the tensor's dimensions in `dimensions`."""
    form = "a tensor is declared as `T[N, C]`, and a scalar as `T[]`"
    dtype, brackets, default = _split(text, form)
    if brackets is None:
        raise text.error(f"`{key}` has no dimensions", form)
    if dtype not in dtypes and dtype not in DTYPE_KINDS:
        hint = (
            suggest(dtype, [*dtypes, *DTYPE_KINDS])
            if dtypes or len(dtype) > 1
            else "declare it under `dtypes`"
        )
        raise dtype.error(f"unknown dtype `{dtype}`", hint)
    snippet, listing = parse_expression(brackets)
    if not isinstance(listing, ast.List):
        raise brackets.error(f"cannot read the dimensions `{brackets}`", form)
    axes = [_axis(snippet, node) for node in listing.elts]
    for dim, group, where in (entry for axis in axes for entry in axis):
        if isinstance(dim, str) and dimensions.setdefault(dim, Dimension(dim, group, where)).group != group:
            line = dimensions[dim].mention.source().line
            raise where.error(
                f"`{dim}` is both a group and one dimension", f"line {line} has `{dimensions[dim].mention}`"
            )
    argument = Argument(read_name(key), str(dtype), f"{dtype}{brackets}", optional=default is not None)
    dims = tuple(tuple(dim for dim, _, _ in axis) for axis in axes)
    return DeclaredTensor(argument, key, text, dims, None if default is None else read_real(default))


def declare_attribute(key: Text, text: Text, dimensions: Mapping[str, Dimension]) -> DeclaredAttribute:
    word, brackets, default = _split(text, "an attribute is declared as `float` or `float = 1e-5`")
    if word not in get_args(AttributeType):
        raise word.error(f"unknown attribute type `{word}`", suggest(word, get_args(AttributeType)))
    type_ = cast(AttributeType, str(word))
    items = brackets.part(1, len(brackets) - 1).items() if brackets else []
    if type_ not in ("axis", "choice") and brackets:
        raise brackets.error(f"`{type_}` takes no brackets")
    choices = _choices(word, items) if type_ == "choice" else ()
    dimension = _axis_dimension(word, items, dimensions) if type_ == "axis" else None
    value, formula = (None, None) if default is None else _default(default, type_, choices)
    symbol = usable_name(dimension) if dimension else None
    attribute = Attribute(read_name(key), type_, text.strip(), default is None, value, choices, symbol)
    return DeclaredAttribute(attribute, key, text, formula, dimension)


def _unquoted(text: Text) -> Text:
    found = _CHOICE.fullmatch(text)
    if found is None:
        raise text.error(f"`{text}` cannot be a choice", "a choice is made of letters, digits and `_ . + -`")
    return text.part(*found.span(2))


def _choices(word: Text, items: list[Text]) -> tuple[str, ...]:
    if not items:
        raise word.error("a choice lists its values", "write `choice[a, b]`")
    return distinct([_unquoted(item) for item in items])


def distinct(names: list[Text]) -> tuple[str, ...]:
    seen: dict[str, None] = {}
    for name in names:
        if name in seen:
            raise name.error(f"`{name}` is listed twice")
        seen[str(name)] = None
    return tuple(seen)


def _axis_dimension(word: Text, items: list[Text], dimensions: Mapping[str, Dimension]) -> str:
    if len(items) != 1:
        raise word.error("an axis names the dimension whose position it gives", "write `axis[C]`")
    single = [name for name, dimension in dimensions.items() if not dimension.group]
    if items[0] not in single:
        raise items[0].error(
            f"`{items[0]}` is not a single dimension of any tensor", suggest(items[0], single)
        )
    return str(items[0])


def _default(text: Text, type_: AttributeType, choices: tuple[str, ...]) -> tuple[Any, Formula | None]:
    if type_ == "choice":
        return read_attribute(_unquoted(text), type_, choices), None
    snippet, node = parse_expression(text)
    try:
        return read_attribute(_as_tree(snippet, node), type_, choices), None
    except SpecError:
        if type_ in ("padding", "axis") or isinstance(node, ast.Constant | ast.Tuple | ast.List):
            raise
    return None, Formula(snippet, node)


def _as_tree(snippet: Snippet, node: ast.expr) -> Tree:
    """A default in the form that it would have in YAML."""
    text = snippet.part(node)
    match node:
        case ast.Tuple(elts=items) | ast.List(elts=items):
            sequence = Sequence(_as_tree(snippet, item) for item in items)
            sequence.start = text.source()
            return sequence
        case ast.Constant(value=str()):
            return text.part(1, len(text) - 1)
    return text


def declare_layout(
    names: tuple[str, ...], orders: Mapping[Text, Text], tensors: Mapping[str, DeclaredTensor]
) -> Layout:
    positions = {name: tuple(range(len(tensor.axes))) for name, tensor in tensors.items()}
    for key, text in orders.items():
        if (name := read_name(key)) not in tensors:
            raise key.error(f"unknown tensor `{key}`", suggest(key, tensors))
        positions[name] = _order(text, tensors[name])
    return Layout(names, positions)


def _order(text: Text, tensor: DeclaredTensor) -> tuple[int, ...]:
    snippet, listing = parse_expression(text)
    several = isinstance(listing, ast.Tuple) and len(tensor.axes) != 1
    hint = f"`{tensor.name}` is declared {tensor.argument.declaration}: a layout reorders those axes"
    unplaced = dict(enumerate(tensor.axes))
    order = []
    for node in cast(ast.Tuple, listing).elts if several else [listing]:
        axis = tuple(dim for dim, _, _ in _axis(snippet, node))
        position = next((position for position, declared in unplaced.items() if declared == axis), None)
        if position is None:
            problem = "is listed twice" if axis in tensor.axes else f"is not an axis of `{tensor.name}`"
            raise snippet.error(node, f"`{snippet.quote(node)}` {problem}", hint)
        order.append(position)
        del unplaced[position]
    if unplaced:
        raise text.error(
            f"the layout leaves out {listed(dim for axis in unplaced.values() for dim in axis)}", hint
        )
    return tuple(order)
