"""The routines that one contraction may call. All are compiled up front, so no later size waits for one."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cache

from ..compiling.compiler import Code
from ..launching.stage import compile_on_words
from ..vectors.vector import DType, Operand
from .routines.calling import interpret
from .routines.elementwise import Elements, Parameter, Scalar, map_routine, transpose_routine, vector_width
from .routines.padding import counting_routine, unlike_padding
from .routines.sliding import sliding_routine
from .routines.tiles import Arithmetic, Form, multiply_routine
from .routines.transforms import transform_routine


def same(value: Operand) -> Operand:
    return value


@dataclass(frozen=True)
class Copies:
    """From one dtype to the op's real type."""

    vectors: dict[int, Code]  # by the distance between the source's lanes
    scalars: Code
    transposed: dict[int, Code]  # by the distance between the source's rows


@dataclass(frozen=True)
class Epilogue:
    function: Callable[..., Operand]
    dtype: DType  # of the result
    parameters: tuple[Parameter, ...]  # after the total

    @property
    def lane_strides(self) -> list[int | None]:
        """Those that its routine takes for granted: the result's, the total's, and each other view's."""
        return [1, 1, *(given.lane_stride for given in self.parameters if isinstance(given, Elements))]


@dataclass(frozen=True)
class Library:
    """The routines, and what planning must know of them."""

    arithmetic: Arithmetic
    epilogue: Epilogue
    cores: int  # that share each stage
    copies: dict[DType, Copies]
    fill: Code
    merge: Code
    finish: Code
    count_beyond: Code
    products: dict[tuple[Form, bool], Code]  # by form, and by whether the operands are swapped
    slide: Code | None
    transforms: dict[bool, Code]  # by whether they go back from the points

    @property
    def real(self) -> DType:
        return self.arithmetic.real

    @property
    def lanes(self) -> int:
        return vector_width(self.real)


@cache
def compile_library(
    arithmetic: Arithmetic,
    dtypes: Collection[DType],
    epilogue: Epilogue,
    cores: int,
    forms: Collection[Form] = (),
    may_slide: bool = False,
    may_transform: bool = False,
) -> Library:
    compile_on_words(interpret)
    real, has_term = arithmetic.real, arithmetic.term is not None
    adjacent = Elements(real, 1)
    products = {
        (form, is_swapped): multiply_routine(form, replace(arithmetic, is_swapped=is_swapped and has_term))
        for form in forms
        for is_swapped in (False, True)
        if form is not Form.LANEWISE or not is_swapped
    }
    return Library(
        arithmetic,
        epilogue,
        cores,
        {dtype: _copies(same if has_term else unlike_padding, dtype, real) for dtype in (real, *dtypes)},
        map_routine(same, real, adjacent, Scalar(is_real=True)),
        map_routine(arithmetic.merge, real, adjacent, adjacent, adjacent),
        map_routine(epilogue.function, real, Elements(epilogue.dtype, 1), adjacent, *epilogue.parameters),
        counting_routine(real),
        products,
        sliding_routine(real) if may_slide else None,
        {is_back: transform_routine(is_back, real) for is_back in (False, True) if may_transform},
    )


def _copies(copy: Callable[..., Operand], dtype: DType, real: DType) -> Copies:
    return Copies(
        {stride: map_routine(copy, real, Elements(real, 1), Elements(dtype, stride)) for stride in (1, 2)},
        map_routine(copy, real, Elements(real), Elements(dtype)),
        {stride: transpose_routine(copy, dtype, real, stride) for stride in (1, 2)},
    )
