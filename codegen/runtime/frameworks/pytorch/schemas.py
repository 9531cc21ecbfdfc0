"""An op's arguments as a `torch.library` schema, whose types have no unions.

The inputs come first. One that may be a number or a shape has a second argument for that, at the end.
`torch.compile` traces `encode`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...shapes.signature import Argument, Attribute, Signature
from .framework import torch

_TYPES = {"float": "float", "int": "SymInt", "axis": "int", "bool": "bool", "choice": "str", "wrt": "bool[]"}
_SIZES = (int, torch.SymInt)
_NUMBERS = (bool, int, float, complex, torch.SymInt, torch.SymFloat)


def schema(signature: Signature) -> str:
    updated = [update.name for update in signature.updates]
    arguments = []
    for argument in signature.inputs:
        alias = f"(a{updated.index(argument.name)}!)" if argument.name in updated else ""
        is_optional = bool(argument.flag or _stand_ins(signature, argument))
        arguments.append(f"Tensor{alias}{'?' * is_optional} {argument.name}")
    for attribute in signature.attributes:
        if attribute.type == "padding":  # a mode, or else one size for all or a low and a high for each axis
            arguments.append(f"str? _{attribute.name}_mode")
        kind = _TYPES.get(attribute.type, "SymInt[]")
        is_optional = attribute.is_computed or attribute.type == "padding"
        arguments.append(f"{kind}{'?' * is_optional} {attribute.name}")
    for argument in signature.inputs:
        kinds = {"number": "Scalar", "shape": "SymInt[]"}
        arguments += [f"{kinds[form]}? _{argument.name}_{form}" for form in _stand_ins(signature, argument)]
    outputs = ", ".join(["Tensor"] * len(signature.outputs))
    return f"({', '.join(arguments)}, str _prepared) -> ({outputs})"


def _stand_ins(signature: Signature, argument: Argument) -> list[str]:
    if any(update.name == argument.name for update in signature.updates):
        return []
    return ["number"] * argument.is_scalar + ["shape"] * (argument.is_read is not None)


def encode(
    signature: Signature, inputs: Sequence[Any], settings: Sequence[Any], prepared: str
) -> list[Any] | None:
    """The operator's arguments, or None if an input is of a kind that it cannot take."""
    arguments, stand_ins = [], []
    for argument, value in zip(signature.inputs, inputs, strict=True):
        forms = _stand_ins(signature, argument)
        if isinstance(value, np.generic) and "number" in forms:
            value = value.item()
        elif isinstance(value, np.ndarray):
            value = torch.as_tensor(value)
        form = _form(value)
        if form not in forms and form != "tensor" and not (value is None and argument.flag):
            return None
        arguments.append(value if form == "tensor" else None)
        stand_ins += [value if form == each else None for each in forms]
    for attribute, value in zip(signature.attributes, settings, strict=True):
        arguments += _encoded(attribute, value)
    return [*arguments, *stand_ins, prepared]


def _form(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return "tensor"
    if isinstance(value, _NUMBERS):
        return "number"
    return "shape" if isinstance(value, (tuple, list)) and all(isinstance(n, _SIZES) for n in value) else ""


def _encoded(attribute: Attribute, value: Any) -> list[Any]:
    if attribute.type == "padding":
        if isinstance(value, tuple):
            return [
                None,
                [side for entry in value for side in (entry if isinstance(entry, tuple) else (entry, entry))],
            ]
        return [value, None] if value is None or isinstance(value, str) else [None, [value]]
    if value is None:
        return [None]
    if attribute.type == "ints":
        return [list(value) if isinstance(value, tuple) else [value]]
    if attribute.type == "wrt":
        return [[name == value if isinstance(value, str) else name in value for name in attribute.choices]]
    return [value]


def decode(signature: Signature, arguments: Sequence[Any]) -> tuple[list[Any], list[Any], str]:
    """The inputs, the settings and the token of a prepared op."""
    inputs, rest = list(arguments[: len(signature.inputs)]), iter(arguments[len(signature.inputs) :])
    settings = []
    for attribute in signature.attributes:
        value = next(rest)
        if attribute.type == "padding" and (sides := next(rest)) is not None:
            value = sides[0] if len(sides) == 1 else tuple(zip(sides[::2], sides[1::2], strict=True))
        elif attribute.type == "ints" and value is not None:
            value = value[0] if len(value) == 1 else tuple(value)
        elif attribute.type == "wrt" and value is not None:
            value = tuple(name for name, is_asked in zip(attribute.choices, value, strict=True) if is_asked)
        settings.append(value)
    for index, argument in enumerate(signature.inputs):
        for form in _stand_ins(signature, argument):
            if (value := next(rest)) is not None:
                inputs[index] = tuple(value) if form == "shape" else value
    return inputs, settings, next(rest)
