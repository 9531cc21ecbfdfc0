"""Makes calls of a generated function on a device, and holds what they give against the oracle."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir.nodes import Reduce, walk
from ..ir.program import Scatter
from ..spec.model import Op
from .compare import assert_matches, mismatches
from .estimate import Estimate
from .reference import Call
from .target import CPU, Target

# A fast contraction may be this far from its largest output, in units of the float type's epsilon.
FAST_CONTRACTION_ERROR = 3e-5 / float(np.finfo(np.float32).eps)


def by_name(names: Sequence[str], returned: Any) -> dict[str, Any]:
    """A function's results: it returns a tuple only if there are several."""
    return dict(zip(names, returned if len(names) > 1 else [returned], strict=True))


def has_sums(op: Op) -> bool:
    program = op.instances[0].program
    sums = (isinstance(node, Reduce) and node.op in ("sum", "mean") for node in walk(*program.exprs))
    return any(sums) or any(isinstance(statement, Scatter) for statement in program.statements)


@dataclass(frozen=True)
class Runner:
    function: Any  # the generated op or gradient
    op: Op
    target: Target

    def upload(self, arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
        return {name: self.target.upload(array) for name, array in arrays.items()}

    def invoke(self, arrays: Mapping[str, Any], attributes: Mapping[str, Any], through: Any = None) -> Any:
        """Calls the function, or `through` in its place, with the inputs in spec order."""
        positional = [
            arrays.get(a.name) for a in self.op.inputs if a.name not in getattr(self.op, "saved", ())
        ]
        saved = {name: arrays[name] for name in getattr(self.op, "saved", ()) if name in arrays}
        return (through or self.function)(*positional, **saved, **attributes)

    def run(self, call: Call, arrays: Mapping[str, Any], **keywords: Any) -> dict[str, Any]:
        """The outputs and updated inputs of a forward call on these arrays."""
        returned = by_name(self.op.results, self.invoke(arrays, {**call.attributes, **keywords}))
        if not self.op.outputs:
            assert all(returned[name] is arrays[name] for name in returned), f"{call} returned a copy"
        return returned | {name: arrays[name] for name in self.op.updates}

    def assert_unchanged(self, call: Call, arrays: Mapping[str, Any], written: Iterable[str] = ()) -> None:
        for name in [name for name in arrays if name not in written]:
            after = self.target.download(arrays[name])
            assert after.tobytes() == call.inputs[name].tobytes(), f"{call} changed its input `{name}`"

    def verify(
        self,
        call: Call,
        expected: Mapping[str, Estimate],
        attempt: Callable[..., Mapping[str, Any]],
        how: str = "",
    ) -> dict[str, np.ndarray]:
        """Checks and returns the results of `attempt`, which passes its keywords on to the call.

        Results outside the rounding of the plain math may be a fast algorithm's. They pass only if they are
        within what such an algorithm promises, and `precise=True` then meets the strict bound.
        """
        infinite = has_sums(self.op) and any(np.isinf(array).any() for array in call.inputs.values())

        def results(**keywords: Any) -> dict[str, np.ndarray]:
            return {name: self.target.download(array) for name, array in attempt(**keywords).items()}

        def check(got: Mapping[str, np.ndarray], bounds: Mapping[str, Estimate]) -> None:
            for name, bound in bounds.items():
                label = f"`{name}` of {call} {how}".strip()
                assert_matches(label, got[name], bound, call.dtypes[name], infinities_as_nan=infinite)

        got = results()
        if "precise" in inspect.signature(self.function).parameters and not all(
            got[name].shape == bound.value.shape and not mismatches(got[name], bound).any()
            for name, bound in expected.items()
        ):
            check(results(precise=True), expected)
            expected = {name: _allowing_fast_algorithms(bound, call.real) for name, bound in expected.items()}
        check(got, expected)
        if self.target is CPU:  # a repeated call takes a shorter path
            for name, again in results().items():
                assert again.tobytes() == got[name].tobytes(), (
                    f"`{name}` of {call} {how} differs when repeated"
                )
        return got


def _allowing_fast_algorithms(bound: Estimate, real: np.dtype[Any]) -> Estimate:
    if bound.error is None:
        return bound
    largest = np.abs(bound.value).max(where=np.isfinite(bound.value), initial=0)
    return Estimate(bound.value, bound.error + FAST_CONTRACTION_ERROR * float(np.finfo(real).eps) * largest)
