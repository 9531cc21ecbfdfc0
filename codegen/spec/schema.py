"""The keys of a spec. This one model validates documents and yields the JSON Schema for editors."""

from __future__ import annotations

from typing import Annotated, Any, TypeAlias, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    InstanceOf,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import ErrorDetails

from ..errors import MOST_ERRORS, Diagnostic, Report, SpecError, nearest, suggest
from ..ir.kinds import Kind
from . import document
from .text import Text

DTYPE_KINDS = {
    **dict.fromkeys(("float16", "bfloat16", "float32", "float64"), Kind.FLOAT),
    **{f"{sign}int{bits}": Kind.INT for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **dict.fromkeys(("complex64", "complex128"), Kind.COMPLEX),
    "bool": Kind.BOOL,
}
DEVICES = ("cpu", "cuda")


def _as_list(value: object) -> object:
    return [value] if isinstance(value, Text) else value


def _as_mapping(value: object) -> object:
    return {} if document.is_null(value) else value


def _one_or_many(item: dict[str, Any]) -> WithJsonSchema:
    return WithJsonSchema({"anyOf": [{"type": "array", "items": item}, item]})


_STRING = {"type": "string"}
_DTYPE = {"anyOf": [{"enum": list(DTYPE_KINDS)}, {"type": "string", "pattern": r"^wide\("}]}

String: TypeAlias = Annotated[InstanceOf[Text], WithJsonSchema(_STRING)]
Names: TypeAlias = Annotated[list[String], BeforeValidator(_as_list), _one_or_many(_STRING)]
Integers: TypeAlias = Annotated[list[String], BeforeValidator(_as_list), _one_or_many({"type": "integer"})]
DTypes: TypeAlias = Annotated[list[String], BeforeValidator(_as_list), _one_or_many(_DTYPE)]
Narrowing: TypeAlias = Annotated[dict[String, DTypes], BeforeValidator(_as_mapping)]
Orders: TypeAlias = Annotated[
    dict[String, String],
    BeforeValidator(_as_mapping),
    WithJsonSchema({"type": ["object", "null"], "additionalProperties": _STRING}),
]
Devices: TypeAlias = Annotated[
    Names | dict[String, Narrowing],
    WithJsonSchema(
        {
            "anyOf": [
                {"enum": list(DEVICES)},
                {"type": "array", "items": {"enum": list(DEVICES)}},
                {"type": "object", "propertyNames": {"enum": list(DEVICES)}},
            ]
        }
    ),
]


class Keys(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _without_empty_keys(cls, value: object) -> object:
        if not isinstance(value, dict):
            return value
        return {key: item for key, item in value.items() if not document.is_null(item)}


class GradKeys(Keys):
    wrt: Names = Field(description="The inputs that get a gradient, in the order in which they are returned.")
    saved: Names = Field([], description="Outputs that the gradient may be given, to spare recomputing them.")


class ExampleKeys(Keys):
    inputs: dict[String, Any] = Field(description="Each input, as a number or nested lists.")
    attrs: dict[String, Any] = Field({}, description="Attributes, and `layout`.")
    outputs: dict[String, Any] = Field(description="The right outputs, and the new values of updated inputs.")
    dtypes: dict[String, String] = Field({}, description="Pins dtype variables: `T: int32`.")


class CaseKeys(Keys):
    shapes: dict[String, Integers] = Field(description="The shape of each input.")
    attrs: dict[String, Any] = Field({}, description="Attributes, and `layout`.")


class SpecKeys(Keys):
    """One op, stated as math."""

    model_config = ConfigDict(
        title="Opsmith spec",
        json_schema_extra={"anyOf": [{"required": ["outputs"]}, {"required": ["updates"]}]},
    )

    op: String = Field(description="The function's name. `{rank}` in it makes one function for each rank.")
    doc: String | None = Field(None, description="The start of the function's docstring.")
    ranks: Integers = Field([], description="How many axes every group such as `*S` may have.")
    dtypes: dict[String, DTypes] = Field({}, description="Dtype variables: a list of dtypes, or `wide(T)`.")
    devices: Devices = Field({}, description="The devices, or a mapping that narrows a device's dtypes.")
    inputs: dict[String, String] = Field(
        description="Tensors such as `T[N, (G, C), *I]`; `= 0` makes one optional."
    )
    attrs: dict[String, String] = Field(
        {},
        description="`TYPE` or `TYPE = default`: float, int, bool, ints, padding, axis[DIM] or choice[a, b].",
    )
    shapes: String | None = Field(None, description="Statements that define dimensions, and asserts.")
    outputs: dict[String, String] = Field({}, description="Tensors such as `T[N, C]`.")
    updates: Names = Field([], description="The inputs that are written in place.")
    layouts: dict[String, Orders] = Field(
        {}, description="Other orders of axes. The first layout is the default."
    )
    math: String = Field(description="One statement for each output, updated input and temporary.")
    grad: GradKeys | None = Field(None, description="Asks for `X_grad` and `X.vjp`, derived from the math.")
    examples: list[ExampleKeys] = Field([], description="Known answers, which become tests.")
    cases: list[CaseKeys] = Field([], description="Shapes and attributes that the tests must include.")


def json_schema() -> dict[str, Any]:
    """The JSON Schema of one spec document."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **SpecKeys.model_json_schema()}


def validate(tree: document.Tree, report: Report) -> SpecKeys:
    _mend_keys(tree, SpecKeys, report)
    try:
        return SpecKeys.model_validate(tree)
    except ValidationError as error:
        found = error.errors(include_url=False, include_input=False)[:MOST_ERRORS]
        raise SpecError(_diagnose(tree, details) for details in found) from None


def _mend_keys(tree: document.Tree, model: type[Keys], report: Report) -> None:
    """Reports unknown keys, then reads each as what it was meant for, so that other errors show too."""
    if isinstance(tree, document.Sequence):
        for item in tree:
            _mend_keys(item, model, report)
    elif isinstance(tree, document.Mapping):
        for key in [key for key in tree if key not in model.model_fields]:
            report.add(key.error(f"unknown key `{key}`", suggest(key, model.model_fields)))
            value = tree.pop(key)
            if meant := nearest(key, model.model_fields):
                tree.setdefault(key.respelt(meant), value)
        for key, value in tree.items():
            inner = get_args(model.model_fields[key].annotation)
            if inner and isinstance(inner[0], type) and issubclass(inner[0], Keys):
                _mend_keys(value, inner[0], report)


def _diagnose(tree: document.Tree, details: ErrorDetails) -> Diagnostic:
    path = details["loc"]
    key = None
    for step in path:
        if isinstance(tree, document.Mapping) and step in tree:
            key = next(written for written in tree if written == step)
            tree = tree[key]
        elif isinstance(tree, document.Sequence) and isinstance(step, int):
            tree = tree[step]
    if details["type"] == "missing":
        return Diagnostic(document.place(tree), f"missing key `{path[-1]}`")
    expected = {"list_type": "a list", "is_instance_of": "text"}.get(details["type"], "a mapping")
    came = {Text: "text", document.Sequence: "a list", document.Mapping: "a mapping"}[type(tree)]
    subject = "a spec" if key is None else f"`{key}`"
    hint = _HINTS.get(str(path[0]), "") if path and expected == "text" else ""
    return Diagnostic(document.place(tree), f"{subject} takes {expected} here, not {came}", hint)


_HINTS = {
    **dict.fromkeys(("inputs", "outputs"), "a tensor is declared as `T[N, C]`"),
    **dict.fromkeys(("math", "shapes"), "write `|` after the key, then one statement a line"),
    "layouts": "write the axes without brackets: `x: N, S, C`",
}
