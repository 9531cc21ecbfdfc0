"""Routines that walk a box of three loops: copies, fills, epilogues and transposition."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, TypeAlias, no_type_check

from ....cache import function_digest
from ... import target
from ...compiling.compiler import Code
from ...compiling.emit import counted_loop, primitive
from ...compiling.records import branch
from ...vectors.lanes import Lanes, lanes, ramp, whole_lanes
from ...vectors.memory import Pointer, load, store
from ...vectors.turning import transposed_in_groups
from ...vectors.vector import INT64, DType, Operand, Vector, as_vector, constant, minimum, where
from .addresses import moved, walk
from .calling import Arguments, routine


def vector_width(real: DType) -> int:
    return target.REGISTER_BYTES // real.itemsize


@dataclass(frozen=True)
class Elements:
    """A parameter that takes the elements of a tensor or, without a dtype, the values of an index."""

    dtype: DType | None
    lane_stride: int | None = None  # None if the call says


@dataclass(frozen=True)
class Scalar:
    is_real: bool


@dataclass(frozen=True)
class Constant:
    value: object


Parameter: TypeAlias = Elements | Scalar | Constant


@dataclass(frozen=True, eq=False)
class Stream:
    tensor: Pointer | None
    start: Vector
    strides: tuple[Operand, ...]  # for planes, rows and lanes

    @classmethod
    def take(cls, arguments: Arguments, elements: Elements, real: DType) -> "Stream":
        tensor = None if elements.dtype is None else arguments.pointer(elements.dtype, real)
        start, plane, row, lane = arguments.integers(4)
        return cls(
            tensor, start, (plane, row, lane if elements.lane_stride is None else elements.lane_stride)
        )

    def at(self, plane: Vector, row: Vector, lane: Operand) -> Vector:
        return self.start + plane * self.strides[0] + row * self.strides[1] + lane * self.strides[2]

    def row(self, plane: Vector, row: Vector) -> "Stream":
        start = self.at(plane, row, 0)
        if self.tensor is None:
            return replace(self, start=start)
        return replace(self, tensor=moved(self.tensor, start), start=constant(0, INT64))

    def get(self, first: Vector, of: Lanes) -> Any:
        """Some lanes of a row."""
        stride = self.strides[-1]
        if self.tensor is None:
            return self.start + ramp(first, of) * stride
        if isinstance(stride, int) and stride == 0:
            return load(self.tensor, 0).broadcast(of.width)
        return load(self.tensor, first * stride, of, stride)


@dataclass(frozen=True, eq=False)
class Mapping:
    function: Callable[..., Operand]
    result: Stream
    arguments: tuple[Any, ...]
    width: int


@primitive
def _sweep(mapping: Mapping, plane: Vector, row: Vector, length: Vector) -> None:
    result = mapping.result.row(plane, row)
    items = [item.row(plane, row) if isinstance(item, Stream) else item for item in mapping.arguments]

    def compute(first: Vector, of: Lanes) -> None:
        assert result.tensor is not None
        values = (item.get(first, of) if isinstance(item, Stream) else item for item in items)
        store(result.tensor, first * result.strides[-1], mapping.function(*values), of, result.strides[-1])

    width = mapping.width
    with counted_loop((length >> width.bit_length() - 1).ir) as vector:
        compute(Vector(INT64, 1, vector) * width, whole_lanes(width))
    if width > 1:
        rest = length & width - 1
        branch((rest == 0).ir, lambda: None, lambda: compute(length - rest, lanes(width, rest)))


@no_type_check
def apply(planes, rows, length, mapping):
    for plane in range(planes):
        for row in range(rows):
            _sweep(mapping, plane, row, length)


@cache
def map_routine(
    function: Callable[..., Operand], real: DType, result: Elements, *parameters: Parameter
) -> Code:
    """Stores `function` of its parameters. It is scalar unless the result's lanes are adjacent."""

    def take(arguments: Arguments, parameter: Parameter) -> object:
        match parameter:
            case Elements():
                return Stream.take(arguments, parameter, real)
            case Scalar(is_real):
                return arguments.real(real) if is_real else arguments.integer()
        return parameter.value

    def bind(arguments: Arguments) -> list[Any]:
        counts, stream = arguments.integers(3), Stream.take(arguments, result, real)
        taken = tuple(take(arguments, parameter) for parameter in parameters)
        return [*counts, Mapping(function, stream, taken, vector_width(real) if result.lane_stride else 1)]

    return routine(apply, (function_digest(function), real, result, parameters), bind, is_plain=False)


def _transposed(rows: Sequence[Vector]) -> list[Vector]:
    """Interleaves within 128-bit groups, which every processor does quickly, then swaps whole groups."""
    width = len(rows)
    group = min(16 // rows[0].dtype.itemsize, width)
    result = [
        row for first in range(0, width, group) for row in transposed_in_groups(rows[first : first + group])
    ]
    while group < width:
        low = [lane + width - group if lane & group else lane for lane in range(width)]
        result = [
            result[row & ~group].shuffle([pick + (row & group) for pick in low], result[row | group])
            for row in range(width)
        ]
        group *= 2
    return result


@primitive
def _transpose_rows(mapping: Mapping, plane: Vector, rows: Vector, first: Vector, length: Vector) -> None:
    """All rows of a cache line's worth of lanes. The source's rows and the result's lanes are close."""
    result, (source,), width = mapping.result, mapping.arguments, mapping.width
    assert source.tensor is not None and result.tensor is not None
    pitch = source.strides[-1]
    given = moved(source.tensor, source.start + plane * source.strides[0] + first * pitch)
    taken = moved(result.tensor, result.start + plane * result.strides[0] + first)

    def move(row: Vector, lane: Operand, across: Lanes, along: Lanes) -> None:
        reading, vectors = moved(given, row * source.strides[1] + lane * pitch), []
        for step in range(width):
            vectors.append(as_vector(mapping.function(load(reading, 0, across, source.strides[1]))))
            reading = moved(reading, where(along.count > step + 1, pitch, 0))
        writing = walk(moved(taken, row * result.strides[1] + lane), result.strides[1], width)
        for step, (to, vector) in enumerate(zip(writing, _transposed(vectors), strict=True)):
            branch((across.count > step).ir, partial(store, to, 0, vector, along), lambda: None)

    line = _line_lanes(result.tensor.dtype)
    whole_rows = where(first + line <= length, rows >> width.bit_length() - 1, 0)
    with counted_loop(whole_rows.ir) as turn:
        for lane in range(0, line, width):
            move(Vector(INT64, 1, turn) * width, lane, whole_lanes(width), whole_lanes(width))
    left = minimum(length - first, line)
    with counted_loop(((rows + width - 1 >> width.bit_length() - 1) - whole_rows).ir) as turn:
        row = (whole_rows + Vector(INT64, 1, turn)) * width
        with counted_loop((left + width - 1 >> width.bit_length() - 1).ir) as square:
            start = Vector(INT64, 1, square) * width
            edge = partial(move, row, start, lanes(width, rows - row))
            branch(
                (start + width <= left).ir,
                lambda: edge(whole_lanes(width)),
                lambda: edge(lanes(width, left - start)),
            )


def _line_lanes(real: DType) -> int:
    return target.CACHE_LINE_BYTES // real.itemsize


@no_type_check
def transpose(planes, rows, length, mapping, line):
    for first in range(0, length, line):
        for plane in range(planes):
            _transpose_rows(mapping, plane, rows, first, length)


@cache
def transpose_routine(function: Callable[..., Operand], dtype: DType, real: DType, row_stride: int) -> Code:
    def bind(arguments: Arguments) -> list[Any]:
        counts, result = arguments.integers(3), Stream.take(arguments, Elements(real, 1), real)
        source = Stream.take(arguments, Elements(dtype), real)
        plane, _, lane = source.strides
        source = replace(source, strides=(plane, row_stride, lane))
        return [*counts, Mapping(function, result, (source,), vector_width(real)), _line_lanes(real)]

    return routine(transpose, (function_digest(function), dtype, real, row_stride), bind)
