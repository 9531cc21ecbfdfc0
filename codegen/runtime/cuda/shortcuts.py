"""The quick way to repeat a call on PyTorch tensors: one look-up, the allocations and the launches.

It serves calls whose results are all new, so that nothing can overlap, and whose inputs need no copying.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from .adapters import Adapter
from .executable import Executable


class Shortcuts:
    """Those of one op. `reals` are the positions among its keywords of the floats that kernels take."""

    def __init__(self, tensor_type: Any, reals: Sequence[int]) -> None:
        self._tensor_type, self._reals = tensor_type, reals
        self.known: dict[Hashable, Callable[[Sequence[Any], Sequence[Any]], Any]] = {}

    def key(self, inputs: Sequence[Any], keywords: Sequence[Any]) -> Hashable:
        """All that a plan depends on, or None if the call is not a plain one."""
        settings = list(keywords)
        for position in self._reals:
            if type(settings[position]) is not float:
                return None
            settings[position] = None
        key: list[Any] = [repr(settings)]
        for x in inputs:
            if x is None:
                key.append(None)
            elif type(x) is not self._tensor_type or x.requires_grad or x.is_neg():
                return None
            else:
                try:
                    key += x.shape, x.stride(), x.dtype, x.device
                except RuntimeError:  # it is sparse or nested
                    return None
        return tuple(key)

    def runner(
        self,
        adapter: Adapter,
        run: object,
        allocators: Sequence[Callable[[], Any]],
        pack: Callable[[Any], Any],
    ) -> Callable[[Sequence[Any], Sequence[Any]], Any] | None:
        """A function of the inputs and keywords that gives the results, or None if they are misaligned."""
        if not isinstance(run, Executable) or run.takes_complex:  # which may be lazily conjugated
            return None
        reals, close = self._reals, adapter.close

        def call(inputs: Sequence[Any], keywords: Sequence[Any]) -> Any:
            addresses, outputs = [0 if x is None else x.data_ptr() for x in inputs], []
            for allocate in allocators:
                view = allocate()
                addresses.append(0 if view is None else view.address)
                outputs.append(None if view is None else close(view))
            return pack(outputs) if run.at(addresses, [keywords[k] for k in reals]) else None

        return call
