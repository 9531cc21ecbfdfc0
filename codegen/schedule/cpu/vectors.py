"""Prints expressions as calls of `simd`, with the lanes of a vector running along one index."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ...ir.affine import flat_offset, split
from ...ir.build import ONE, ZERO, is_call, row_major
from ...ir.cost import is_switch
from ...ir.functions import FUNCTIONS, Result
from ...ir.kinds import Kind
from ...ir.nodes import Call, Const, Expr, Index, Read, Role, Symbol, substitute, walk
from ...ir.printing import Code, apply, infix, prefix
from ...ir.program import Statement
from ...ir.simplify import simplify
from ..access import away_from_edges, guards_of
from ..code import Body
from .unfused import extrema, must_not_fuse

LANES = Symbol("LANES", Kind.INDEX)
_RENAMED = {"abs": "absolute", "pow": "power"}


@dataclass(frozen=True)
class Slice:
    """The part of a temporary that one turn of the loops around its maker and its readers needs."""

    axes: tuple[int, ...]
    holds_vectors: bool  # whether one of those loops runs in vectors, so that each element is a vector
    is_padded: bool = False  # whether a vector's room follows its last row, so that no tail needs a mask
    name: str = ""  # of the scratch, if the tensor itself is in the kernel too
    origin: Expr = ZERO  # the offset of its first element


class VectorBody(Body):
    vocabulary = "simd"

    def __init__(self, statements: Sequence[Statement]) -> None:
        super().__init__(statements)
        self.tensors: dict[str, None] = {}  # those loaded or stored so far
        self.gathered: dict[str, None] = {}  # those whose lanes are loaded one by one
        self.along: Index | None = None
        self.slices: dict[str, Slice] = {}
        self.lanes, self.whole = self.names.new("lanes"), self.names.new("whole")
        self._interior: Sequence[Expr] = ()
        self._extrema = extrema(tuple(statements))

    @contextmanager
    def vector_loop(
        self,
        index: Index,
        start: str,
        stop: str,
        interior: Mapping[Expr, Sequence[Expr]],
        output: Read | None,
    ) -> Iterator[None]:
        """`interior` has the guards that whole vectors skip, with the arguments of `simd.spans` for each.

        The vectors are aligned with an `output` that is streamed. The first two then overlap.
        """
        with self._stepping(index, start, stop, output) as name:
            tests = [
                self.let(
                    f"{self.subscript_names.get(guard.children[0], 'stays')}_inside",
                    apply("simd.spans", *map(self, proof)).text,
                )
                for guard, proof in interior.items()
            ]
            is_full = f"{name} + LANES <= {stop}"
            condition = " & ".join([f"({is_full})", *tests]) if tests else is_full
            self.emit(f"{self.whole} = simd.fork({condition})")
            self.emit(f"{self.lanes} = simd.lanes(LANES, {stop} - {name}, {self.whole})")
            self.along, self._interior = index, list(interior)
            yield

    @contextmanager
    def unforked_loop(self, index: Index, start: str, stop: str) -> Iterator[None]:
        """A vector loop whose body is compiled once, for any number of lanes in use."""
        with self._stepping(index, start, stop) as name:
            self.emit(f"{self.lanes} = simd.lanes(LANES, {stop} - {name})")
            self.along = index
            yield

    @contextmanager
    def _stepping(self, index: Index, start: str, stop: str, output: Read | None = None) -> Iterator[str]:
        first = self.first_lane(index)
        name = self.names.of(index, index.name)
        self.names.alias(first, name)
        counter, lowest = name, start
        if output:
            row = self(simplify(substitute(self.offset(output), {index: ZERO})))
            place, length = (row, stop) if start == "0" else (f"{row} + {start}", f"{stop} - {start}")
            skew = self.let("skew", apply("simd.skew", self.array(output), place, length, "LANES").text)
            counter = self.names.of((index, "aligned"), f"aligned_{name}")
            lowest = f"-{skew}" if start == "0" else f"{start} - {skew}"
        with self.block(f"for {counter} in range({lowest}, {stop}, {self.width()}):", (index, first)):
            if output:
                self.emit(f"{name} = max({counter}, {start})")
            yield name
        self.along, self._interior = None, ()

    def width(self) -> str:
        self.constants.setdefault("LANES", "")
        return "LANES"

    @staticmethod
    def first_lane(index: Index) -> Index:
        """The scalar that is the index's value in the first lane."""
        return Index(f"first {index.name}", index.extent)

    def is_vector(self, node: Expr) -> bool:
        return self.along in node.free_indices

    def is_skipped_when_whole(self, guard: Expr) -> bool:
        return guard in self._interior

    def store(self, element: Read, value: str, function: str = "simd.store") -> None:
        array = self.array(element)
        offset, *rest = self._place(element) or []
        self.emit(apply(function, array, offset, value, *rest).text)

    def move(self, element: Read, source: Expr) -> None:
        """From the same place in another tensor."""
        assert isinstance(source, Read)
        offset, lanes = self._place(element) or []
        self.emit(apply("simd.move", self.array(element), offset, self.array(source), offset, lanes).text)

    def clear(self, first: Read, count: Expr) -> None:
        text = self.in_lanes if self._holds_vectors(first) else self
        offset = simplify(self.offset(first))
        self.emit(
            f"simd.clear({self.array(first)}, {'0' if offset is ZERO else text(offset)}, {text(count)})"
        )

    def in_lanes(self, vectors: Expr) -> str:
        return infix(self.code(vectors), "*", Code("LANES")).text

    def prefetch(self, element: Read, distance: Expr) -> None:
        self.tensors[element.tensor.name] = None
        offset, *_ = self._place(element) or []
        place = offset if distance is ZERO else f"{offset} + {self(distance)}"
        self.emit(f"simd.fetch_ahead({element.tensor.name}, {place}, LANES)")

    def name(self, node: Symbol | Index) -> Code:
        name = super().name(node)
        return apply("simd.ramp", name, self.lanes) if node is self.along else name

    def read(self, node: Read) -> Code:
        code = self._load(node)
        # Positions are stored in 32 bits where they fit.
        is_position = node.kind is Kind.INDEX and node.tensor.role is Role.TEMPORARY
        return apply("simd.to_index", code) if is_position else code

    def call(self, node: Call) -> Code:
        if node in self.facts:
            return Code("True")
        if node.function in ("inside", "divisible"):
            guard = self._guard(node)
            is_skipped = self.is_skipped_when_whole(node) and self.is_vector(node)
            return infix(Code(self.whole), "|", guard) if is_skipped else guard
        if (root := _gaussian_argument(node)) is not None and self.is_vector(root):
            return apply("simd.gaussian", self(root))
        if node.function == "eq" and _is_stored_position(node.args[0]) and self.is_vector(node.args[0]):
            found, wanted = node.args
            if wanted.kind is Kind.INDEX and not self.is_vector(wanted):
                return apply("simd.is_position", self._as_stored(found), self(wanted))
        args = [self.code(arg) for arg in node.args]
        match node.function:
            case "add" | "sub" if must_not_fuse(node, self._extrema):
                second = prefix("-", args[1]) if node.function == "sub" else args[1]
                return apply("simd.unfused_sum", args[0], second)
            case "and" | "or":
                return infix(args[0], "&" if node.function == "and" else "|", args[1])
            case "not":
                return prefix("~" if self.is_vector(node) else "not", args[0])
            case "exact_div":
                return infix(args[0], "//", args[1])
            case "to_float":
                return self._real(args[0])
            case "to_index" if node.args[0].kind is Kind.INDEX:
                return args[0]
        function = FUNCTIONS[node.function]
        is_operator = function.operator is not None and node.function != "pow"
        values = node.args[1:] if node.function == "where" else node.args
        has_type = any(value.kind >= Kind.FLOAT and not _is_literal(value) for value in values)
        if node.kind is Kind.FLOAT and not has_type and (not is_operator or function.result is Result.FLOAT):
            args[-1] = self._real(args[-1])
        if not is_operator:
            return apply(f"simd.{_RENAMED.get(node.function, node.function)}", *args)
        assert function.operator is not None
        return (
            prefix(function.operator, args[0])
            if len(args) == 1
            else infix(args[0], function.operator, args[1])
        )

    def _as_stored(self, position: Expr) -> Code:
        if is_switch(position):
            flag, *arms = position.children
            return apply("simd.where", self(flag), *map(self._as_stored, arms))
        if isinstance(position, Read):
            return self.code(position) if self.is_defined(position) else self._load(position)
        return self.code(position.children[0])

    def _real(self, code: Code) -> Code:
        return apply("simd.cast", code, self.constant("REAL", "plan.real"))

    def _progression(self, position: Expr) -> tuple[Expr, Expr] | None:
        """A position that moves evenly from lane to lane, as its first value and its step."""
        assert self.along is not None
        parts = split(position, self.along)
        if parts is None:
            return None
        in_first_lane = {self.along: self.first_lane(self.along)}
        for subscript in walk(position):
            if subscript in self.subscript_names:
                self.subscript_names[substitute(subscript, in_first_lane)] = self.subscript_names[subscript]
        return substitute(position, in_first_lane), parts[0]

    def _quotient(self, position: Expr, *divisions: str) -> tuple[Expr, Expr] | None:
        """A division whose numerator goes up by 1 a lane, as its first numerator and its divisor."""
        if not is_call(position, *divisions) or self.is_vector(position.children[1]):
            return None
        numerator = self._progression(position.children[0])
        return (numerator[0], position.children[1]) if numerator and numerator[1] is ONE else None

    def _guard(self, node: Call) -> Code:
        position, bound = node.args
        if self.is_vector(position) and not self.is_vector(bound):
            even = self._progression(position)
            if even and (node.function == "inside" or even[1] is ONE):
                step = [] if even[1] is ONE else [self(even[1])]
                return apply(f"simd.{node.function}", self(even[0]), self(bound), self.lanes, *step)
            if node.function == "inside" and (quotient := self._quotient(position, "exact_div")):
                return apply("simd.quotient_inside", *map(self, quotient), self(bound), self.lanes)
        return apply(f"simd.{node.function}", self(position), self(bound))

    def array(self, element: Read) -> str:
        """The parameter that holds the element."""
        part = self.slices.get(element.tensor.name)
        name = part.name if part and part.name else element.tensor.name
        self.tensors[name] = None
        return name

    def _holds_vectors(self, element: Read) -> bool:
        return element.tensor.name in self.slices and self.slices[element.tensor.name].holds_vectors

    def offset(self, element: Read) -> Expr:
        if (part := self.slices.get(element.tensor.name)) is None:
            return flat_offset(element)
        offset = row_major(
            (element.subscripts[a] for a in part.axes), (element.tensor.dims[a] for a in part.axes)
        )
        return offset if part.origin is ZERO else offset - part.origin

    def _place(self, element: Read) -> list[str] | None:
        """The offset, lanes and stride of an access whose lanes are evenly spaced."""
        offset = self.offset(element)
        if self._holds_vectors(element):
            return None if self.is_vector(offset) else [self.in_lanes(offset), "LANES"]
        if not self.is_vector(offset):
            return [self(offset)]
        even, part = self._progression(offset), self.slices.get(element.tensor.name)
        if even and part and part.is_padded and element.subscripts[part.axes[-1]] is self.along:
            return [self(even[0]), "LANES"]
        return even and [self(even[0]), self.lanes, *([] if even[1] is ONE else [self(even[1])])]

    def _load(self, node: Read) -> Code:
        name = self.array(node)
        open_guards = [guard for guard in guards_of(node) if guard not in self.facts]
        if place := self._place(node):
            if open_guards and len(place) > 1 and not all(map(self.is_skipped_when_whole, open_guards)):
                place[1] = "LANES"
            return apply("simd.peek" if open_guards else "simd.load", name, *place)
        offset = self.offset(node)
        if self._holds_vectors(node):
            scaled = infix(self.code(offset), "*", Code("LANES"))
            return apply("simd.peek", name, infix(scaled, "+", apply("simd.ramp", "0", self.lanes)))
        *outer, last = node.subscripts
        start: Expr = ZERO
        if is_call(last, "sub") and not self.is_vector(last.children[1]):
            last, start = last.children[0], -last.children[1]
        if not any(map(self.is_vector, outer)) and (
            quotient := self._quotient(last, "exact_div", "floordiv")
        ):
            row = simplify(self.offset(Read(node.tensor, (*outer, start))))
            function = "simd.spread" if is_call(last, "exact_div") else "simd.repeat"
            return apply(function, name, self(row), *map(self, quotient), self.lanes)
        plain = away_from_edges(node)
        if plain is not node and all(map(self.is_skipped_when_whole, guards_of(plain))):
            at_edge = self._past_edges(node, plain.subscripts[-1]) or apply("simd.peek", name, self(offset))
            return apply("simd.where", self.whole, self._load(plain), at_edge)
        self.gathered[name] = None
        return apply("simd.peek", name, self(offset))

    def _past_edges(self, node: Read, core: Expr) -> Code | None:
        """If only the last subscript moves: `core` by one a lane, and then it is clamped or wrapped."""
        *outer, last = node.subscripts
        even = self._progression(core)
        if not even or even[1] is not ONE or any(map(self.is_vector, outer)) or node.kind is Kind.COMPLEX:
            return None
        around = walk(last, descend=lambda part: part is not core)
        limits = {p.function for p in around if isinstance(p, Call) and p is not core and self.is_vector(p)}
        if limits != {"mod"} and not limits <= {"maximum", "minimum"}:
            return None
        row = simplify(self.offset(Read(node.tensor, (*outer, ZERO))))
        places = map(self, (row, even[0], node.tensor.dims[-1]))
        return apply(
            "simd.wrapped" if "mod" in limits else "simd.clamped", self.array(node), *places, self.lanes
        )


def _is_literal(node: Expr) -> bool:
    """Whether it prints as arithmetic on Python's own numbers, which has no dtype of its own."""
    return all(isinstance(part, Const) or is_call(part, "add", "sub", "mul", "neg") for part in walk(node))


def _is_stored_position(node: Expr) -> bool:
    """Whether it is an index straight from memory, which may hold it in fewer bits."""
    if is_switch(node):
        return all(map(_is_stored_position, node.children[1:]))
    stored = node.children[0] if is_call(node, "to_index") else node
    return node.kind is Kind.INDEX and isinstance(stored, Read) and stored.kind in (Kind.INDEX, Kind.INT)


def _gaussian_argument(node: Call) -> Expr | None:
    """`u`, if the node is `exp(-(u * u))`: the slope of erfc, which computes it anyway."""
    if is_call(node, "exp") and is_call(node.args[0], "neg"):
        (square,) = node.args[0].children
        if is_call(square, "mul") and square.kind is Kind.FLOAT and square.children[0] is square.children[1]:
            return square.children[0]
    return None
