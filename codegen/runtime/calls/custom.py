"""Runs a kernel that a user has registered, and holds its results to what the op promises."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..device import Adapter
from ..dtypes import dtype_named, name_of
from ..registry import Kernel
from ..shapes.binding import Binding
from ..shapes.signature import VARIABLE_KEYWORDS, Signature
from ..wording import shown
from .results import Results


@dataclass(frozen=True)
class CustomKernel:
    signature: Signature
    kernel: Kernel
    adapter: Adapter
    binding: Binding
    results: Results

    def run(self, arrays: Sequence[Any], views: Sequence[Any], settings: Sequence[Any]) -> list[Any]:
        """A value for each output and update. The kernel sees ndarrays on the CPU, else what was given."""
        signature, count = self.signature, len(self.signature.inputs)
        is_cpu = self.adapter.device == "cpu"
        seen, updated = list(views if is_cpu else arrays), {}
        for index, argument in enumerate(signature.inputs):
            if any(update.name == argument.name for update in signature.updates):
                updated[argument.name] = arrays[index]
                if views[index] is None:  # an empty Variable
                    shape, dtype = self.binding.shapes[argument.name], self.binding.dtypes[argument.name]
                    view = self.adapter.allocator(shape, dtype_named(dtype))()
                    updated[argument.name] = self.adapter.close(view)
                    seen[index] = view if is_cpu else updated[argument.name]

        keywords = {a.name: value for a, value in zip(signature.attributes, settings, strict=True)}
        keywords = {name: value for name, value in keywords.items() if name not in VARIABLE_KEYWORDS}
        keywords |= {"layout": self.binding.instance.layout} if signature.layouts else {}
        assert self.kernel.function is not None
        outputs = self._checked(self.kernel.function(*seen[:count], **keywords))

        values = []
        for output, given, target in zip(outputs, arrays[count:], seen[count:], strict=True):
            if target is not None:
                target[...] = output
            elif is_cpu and output is not None:
                # A result of its own, as a generated kernel's is, even if this one returned an input.
                is_shared = any(isinstance(v, np.ndarray) and np.may_share_memory(output, v) for v in views)
                output = self.adapter.close(np.array(output, copy=is_shared or None))
            values.append(output if given is None else given)
        return [*values, *(updated[update.name] for update in signature.updates)]

    def _checked(self, returned: Any) -> list[Any]:
        if not self.signature.outputs:
            return []
        try:
            outputs = self.results.spread(returned)
        except (TypeError, ValueError):
            raise TypeError(
                f"{self.kernel} must return what the op does, but gave {shown(returned)}"
            ) from None
        for position, argument in enumerate(self.signature.outputs):
            output, shape = outputs[position], self.binding.shapes.get(argument.name)
            if shape is None:
                outputs[position] = None
                continue
            expected = f"{self.binding.dtypes[argument.name]} of shape {shape}"
            is_array = hasattr(output, "shape") and hasattr(output, "dtype")
            found = f"{name_of(output.dtype)} of shape {tuple(output.shape)}" if is_array else shown(output)
            if found != expected:
                raise TypeError(f"{self.kernel} must give `{argument.name}` as {expected}, but gave {found}")
        return outputs
