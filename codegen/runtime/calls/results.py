"""The form in which a call returns its outputs, which is also the form of its `out`."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from ..shapes.signature import Signature
from ..wording import counted, shown
from .keys import accept_outlined


class Results:
    def __init__(self, signature: Signature, wrt: str | tuple[str, ...] | None) -> None:
        self._count = len(signature.outputs)
        sources = [output.gradient_of for output in signature.outputs]
        chosen = [wrt] if isinstance(wrt, str) else wrt
        self._positions = list(range(self._count) if chosen is None else map(sources.index, chosen))
        self.is_single = isinstance(wrt, str) or (wrt is None and signature.result is None)
        # From the outputs and then the updated inputs to what the caller gets.
        self.pack: Callable[[Sequence[Any]], Any]
        if wrt is None and (named := signature.result) is not None:
            accept_outlined(named, tuple)  # a result often comes back as the next call's `out`
            self.pack = lambda values: tuple.__new__(named, values[: self._count or None])
        elif self.is_single or len(self._positions) > 1:
            self.pack = itemgetter(*self._positions or [0])
        else:
            self.pack = lambda values: tuple(values[position] for position in self._positions)

    def spread(self, out: Any) -> list[Any]:
        """An entry of `out`, or None, for each output."""
        entries = [None] * self._count
        if out is None:
            return entries
        is_sequence = isinstance(out, tuple | list)
        given = out if is_sequence else [out]
        if len(given) != len(self._positions) or not (is_sequence or self.is_single):
            arrays = counted(len(self._positions), "array", "arrays")
            found = f"has {len(out)}" if is_sequence else f"is {shown(out)}"
            error = ValueError if is_sequence else TypeError
            raise error(f"`out` must be {'' if self.is_single else 'a tuple of '}{arrays}, but {found}")
        for position, entry in zip(self._positions, given, strict=True):
            entries[position] = entry
        return entries

    def label(self, position: int) -> str:
        return "`out`" if self.is_single else f"`out[{self._positions.index(position)}]`"
