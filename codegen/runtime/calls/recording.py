"""With OPSMITH_RECORD set to a file, each new plan adds a line to it for `opsmith warm --calls`."""

import os
import shlex
from collections.abc import Iterable, Mapping

from ..shapes.binding import Binding, Given
from ..shapes.signature import Signature


def record(
    signature: Signature, binding: Binding, inputs: Mapping[str, Given], constants: Iterable[str]
) -> None:
    if not (path := os.environ.get("OPSMITH_RECORD")):
        return
    words = [f"--prepare={name}" for name in constants]
    for name, found in inputs.items():
        is_shape = found.shape is not None and found.dtype is None and not found.number
        sizes = "x".join(map(str, binding.shapes[name]))
        words.append(f"{name}={'shape' if is_shape else binding.dtypes[name]}:{sizes}")
    for attribute in signature.attributes:
        value = binding.sizes[attribute.name]
        if attribute.type == "wrt" and isinstance(value, tuple):
            value = ",".join(value) + ","
        if value is not None:
            words.append(f"{attribute.name}={value}")
    with open(path, "a", encoding="utf-8") as file:
        file.write(shlex.join([signature.name, *words]) + "\n")
