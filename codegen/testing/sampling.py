"""Seeded calls for a variant of an op: geometries, filled with data that suits the op's math."""

import itertools
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..ir.kinds import Kind
from ..ir.nodes import Read, reads
from ..ir.program import Scatter
from ..spec.model import Op
from .estimate import Estimate
from .geometry import Geometry, GeometrySampler
from .oracle import BadIndex, OutsideRead, scalar
from .reference import Call, argument_dtypes, instances, kind_of
from .variants import Variant

# The size profile and the kind of data of each case, the most telling first.
CASES = (
    ("vector", "normal"),
    ("odd", "ties"),
    ("empty", "normal"),
    ("small", "nan"),
    ("one", "normal"),
    ("large", "normal"),
    ("vectors", "ties"),
    ("vector", "infinite"),
    ("vectors", "wide"),
    ("vector", "nan"),
    ("vectors", "normal"),
    ("empty", "normal"),
)
_GEOMETRY_ATTEMPTS = 20


@dataclass(frozen=True)
class Sample:
    call: Call
    expected: Mapping[str, Estimate]


class Sampler:
    def __init__(self, op: Op, variant: Variant) -> None:
        self.op, self.variant = op, variant
        self.rng = random.Random(f"{op.name} {variant}")
        self.numbers = np.random.default_rng(self.rng.getrandbits(64))
        self.dtypes = argument_dtypes(op, variant.dtypes)
        candidates = instances(op, variant.dtypes, variant.attributes.get("layout"))
        self.instance = next(instance for instance in candidates if variant.rank in (None, instance.rank))
        self.given = [a.name for a in op.inputs if not a.optional or a.name in variant.given]
        self.geometries = GeometrySampler(op, self.instance, self.given, variant.attributes, self.rng)

    def samples(self, count: int, points: int, infinities: bool = True) -> Iterator[Sample]:
        found = 0
        for profile, data in itertools.islice(itertools.cycle(CASES), count):
            if sample := self.sample(profile, data if infinities or data != "infinite" else "wide", points):
                found += 1
                yield sample
        assert found, f"found no valid call of {self.op.name} with at most {points} terms"

    def sample(self, profile: str, data: str, points: int) -> Sample | None:
        """A valid call, or None if the spec allows none of this profile."""
        for _ in range(_GEOMETRY_ATTEMPTS):
            geometry = self.geometries.sample(profile, points)
            if geometry is None:
                break
            if sample := self.fill(geometry, data):
                return sample
        return None

    def fill(self, geometry: Geometry, data: str, domains: Mapping[str, str] | None = None) -> Sample | None:
        """Draws the inputs, narrowing integer tensors until they are in range."""
        domains = self.domains if domains is None else domains
        for narrowing in range(5):
            call = self.call(geometry, data, domains, narrowing)
            try:
                return Sample(call, call.expected())
            except (BadIndex, OutsideRead):
                continue
        return None

    def call(self, geometry: Geometry, data: str, domains: Mapping[str, str], narrowing: int) -> Call:
        inputs = {
            name: self._integers(name, geometry, narrowing)
            if kind_of(self.dtypes[name]) == Kind.INT
            else self.values(shape, self.dtypes[name], self._data_of(name, data), domains.get(name))
            for name, shape in geometry.shapes.items()
        }
        return Call(self.op, self.variant.dtypes, inputs, geometry.attributes)

    def output_gradient(self, sample: Sample) -> np.ndarray:
        name = self.op.outputs[0].name
        return self.values(sample.expected[name].value.shape, self.dtypes[name], "normal")

    def _data_of(self, name: str, data: str) -> str:
        # Only the first input gets these: what an infinite weight over padding gives is left open.
        return "normal" if data in ("nan", "infinite") and name != self.given[0] else data

    @cached_property
    def domains(self) -> Mapping[str, str]:
        """The least restriction of the inputs' values under which the results are numbers (`log`, `sqrt`)."""
        floats = [name for name in self.given if kind_of(self.dtypes[name]) == Kind.FLOAT]
        options: list[dict[str, str]] = [{}]
        for domain in ("positive", "fraction"):
            options += [*({name: domain} for name in floats), dict.fromkeys(floats, domain)]
        probes = [found for _ in range(3) if (found := self.geometries.sample("small", 20_000))]

        def count_nan(domains: Mapping[str, str]) -> int:
            samples = [self.fill(probe, "normal", domains) for probe in probes]
            return sum(
                np.isnan(e.value).sum() for sample in samples if sample for e in sample.expected.values()
            )

        counts = []
        for option in options:
            counts.append(count_nan(option))
            if counts[-1] == 0:
                break
        return options[counts.index(min(counts))]

    def values(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], data: str, domain: str | None = None
    ) -> np.ndarray:
        numbers = self.numbers
        if kind_of(dtype) == Kind.BOOL:
            return np.asarray(numbers.random(shape) < 0.6)
        values = np.array(numbers.standard_normal(shape))
        if data == "ties":
            values = np.array(numbers.choice([-3, -1, -0.5, 0, 0, 1, 1, 2, 3, 6], shape))
        elif data == "wide":
            values *= 10 ** numbers.uniform(-3, 1.3, shape)
        if domain is not None:
            values = np.array(
                np.abs(values) + 0.25 if domain == "positive" else numbers.uniform(0.05, 0.95, shape)
            )
        if data in ("nan", "infinite") and values.size:
            count = 1 + values.size // 200
            odd = np.nan if data == "nan" else numbers.choice([-np.inf, np.inf], count)
            values.flat[numbers.integers(values.size, size=count)] = odd
        result = values.astype(dtype)
        if kind_of(dtype) == Kind.COMPLEX:
            result.imag = numbers.standard_normal(shape)
        return result

    def _integers(self, name: str, geometry: Geometry, narrowing: int) -> np.ndarray:
        limits = np.iinfo(self.dtypes[name])
        sizes = [size for shape in geometry.shapes.values() for size in shape] or [4]
        size = self.subscript_limit(name, geometry)
        if size is None and narrowing == 0 and self.rng.random() < 0.4:
            low, high = limits.min, limits.max  # so that arithmetic wraps
        else:
            size = self.rng.choice(sizes) if size is None else size
            low, high = [(-2, size + 1), (0, size - 1), (0, min(size // 2, *sizes) - 1), (1, 1), (0, 0)][
                narrowing
            ]
        low, high = max(low, limits.min), min(max(high, low), limits.max)
        return np.array(
            self.numbers.integers(low, high, geometry.shapes[name], self.dtypes[name], endpoint=True)
        )

    def subscript_limit(self, name: str, geometry: Geometry) -> int | None:
        """The size of the smallest axis that an input's elements subscript."""
        tensor = next(operand.tensor for operand in self.instance.inputs if operand.name == name)
        program = self.instance.program
        accesses = [Read(s.target, s.subscripts) for s in program.statements if isinstance(s, Scatter)]
        accesses += reads(*program.exprs)
        sizes = [
            scalar(dim, geometry.binding.symbols)
            for access in accesses
            for subscript, dim in zip(access.subscripts, access.tensor.dims, strict=True)
            if any(read.tensor is tensor for read in reads(subscript))
        ]
        return min(sizes, default=None)
