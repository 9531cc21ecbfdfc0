"""What PTX instructions do, as NVIDIA's manual states it. Each takes the threads, its words and operands."""

from fractions import Fraction

import numpy as np

from .threads import TYPES, bits, members

COLLECTIVE = {"bar", "barrier", "shfl", "ldmatrix", "mma"}
_WARP = 32
_ROUNDINGS = {"rzi": np.trunc, "rni": np.rint, "rmi": np.floor, "rpi": np.ceil}
_ORDERS = {
    "eq": np.equal,
    "ne": np.not_equal,
    **dict.fromkeys(("lt", "lo"), np.less),
    **dict.fromkeys(("le", "ls"), np.less_equal),
    **dict.fromkeys(("gt", "hi"), np.greater),
    **dict.fromkeys(("ge", "hs"), np.greater_equal),
}


def _width(kind):
    return 8 * TYPES[kind].itemsize


def _plain(function):
    def run(threads, words, result, *operands):
        threads.put(result, function(*(threads.get(operand, words[-1]) for operand in operands)), words[-1])

    return run


def _divide(a, b):
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _extremum(keeping_nan, dropping_nan):
    return lambda threads, words, *operands: _plain(keeping_nan if "NaN" in words else dropping_nan)(
        threads, words, *operands
    )


def _fused(words, a, b, c):
    exact = a.astype(np.longdouble) * b + c
    rounded = exact.astype(a.dtype)
    if "rm" in words:
        return np.where(rounded > exact, np.nextafter(rounded, a.dtype.type(-np.inf)), rounded)
    if "rz" in words:
        return np.where(abs(rounded) > abs(exact), np.nextafter(rounded, a.dtype.type(0)), rounded)
    if a.dtype == np.float64:  # where the sum cancels, a long double has too few bits
        for k in np.flatnonzero(np.isfinite(rounded) & (abs(rounded) < abs(c) / 512)):
            rounded[k] = Fraction(a[k]) * Fraction(b[k]) + Fraction(c[k])
    return rounded


def _multiply(threads, words, result, first, second, addend=None):
    kind = words[-1]
    a, b = threads.get(first, kind), threads.get(second, kind)
    if kind[0] == "f":
        threads.put(result, _fused(words, a, b, threads.get(addend, kind)) if addend else a * b, kind)
        return
    if "wide" in words:
        kind = f"{kind[0]}{2 * _width(kind)}"
    product = a.astype(object) * b >> _width(kind) if "hi" in words else a.astype(TYPES[kind]) * b
    threads.put(result, product.astype(TYPES[kind]) + (threads.get(addend, kind) if addend else 0), kind)


def _shift(function):
    def run(threads, words, result, value, distance):
        kind = words[-1]
        steps = np.minimum(threads.get(distance, "u32"), _width(kind)).astype(TYPES[kind])
        threads.put(result, function(threads.get(value, kind), steps), kind)

    return run


def _pair(threads, low, high):
    return bits(threads.get(high, "u32"), "u32") << 32 | threads.get(low, "u32")


def _funnel_shift(threads, words, result, low, high, distance):
    pair, steps = _pair(threads, low, high), threads.get(distance, "u32") & 31
    threads.put(result, pair << steps >> 32 if words[1] == "l" else pair >> steps, "u32")


def _permute(threads, words, result, low, high, selector):
    pair, total = _pair(threads, low, high), 0
    for k in range(4):
        choice = threads.get(selector, "u32") >> 4 * k
        byte = pair >> (choice & 7) * 8 & 255
        total += np.where(choice & 8, (byte >> 7) * 255, byte) << 8 * k
    threads.put(result, total, "u32")


def _extract_field(threads, words, result, value, start, length):
    kind, spare = words[-1], 64 - threads.get(length, "u32")
    top = bits(threads.get(value, kind), kind) >> threads.get(start, "u32") << spare
    threads.put(result, top.view(TYPES[f"{kind[0]}64"]) >> spare, kind)


def _insert_field(threads, words, result, field, base, start, length):
    first = threads.get(start, "u32")
    mask = (np.uint64(1) << threads.get(length, "u32")) - 1 << first
    threads.put(result, threads.raw(base) & ~mask | threads.raw(field) << first & mask, words[-1])


def _select(threads, words, result, first, second, condition):
    arms = (threads.get(arm, words[-1]) for arm in (first, second))
    threads.put(result, np.where(threads.get(condition, "pred"), *arms), words[-1])


def _compare(threads, words, result, first, second):
    a, b, order = threads.get(first, words[-1]), threads.get(second, words[-1]), words[1]
    is_unordered = (a != a) | (b != b)
    if order in ("nan", "num"):
        holds = is_unordered == (order == "nan")
    else:
        holds = np.where(is_unordered, order.endswith("u"), _ORDERS[order[:2]](a, b))
    kind = "pred" if words[0] == "setp" else words[-2]
    threads.put(result, -holds.astype(int) if kind[0] in "su" else holds, kind)


def _convert(threads, words, result, value, second=None):
    *_, target, source = words
    values = threads.get(value, source)
    if second:
        half = target.removesuffix("x2")
        threads.put(result, bits(values, half) << 16 | bits(threads.get(second, source), half), "u32")
        return
    for mode in _ROUNDINGS.keys() & words:
        values = _ROUNDINGS[mode](values)
    if "sat" in words and target[0] == "f":
        values = np.clip(np.nan_to_num(values), 0, 1)
    if source[0] == "f" and target[0] in "su":
        limits = np.iinfo(TYPES[target])
        values = np.clip(np.nan_to_num(values.astype(np.longdouble)), limits.min, limits.max)
    threads.put(result, values, target)


def _move(threads, words, result, value):
    results, values = members(result), members(value)
    piece = _width(words[-1]) // max(len(results), len(values))
    whole = sum(
        bits(threads.raw(name), f"u{_width(words[-1]) // len(values)}") << k * piece
        for k, name in enumerate(values)
    )
    for k, name in enumerate(results):
        threads.put(name, whole >> k * piece, f"u{_width(words[-1]) // len(results)}")


def _load(threads, words, result, address):
    kind, results = words[-1], members(result)
    if words[1] == "param":
        threads.put(result, threads.get(address.strip("[]"), kind), kind)
        return
    memory, places = threads.locate(address, words[1], len(results) * TYPES[kind].itemsize)
    for name, values in zip(results, memory[places].view(TYPES[kind]).T, strict=True):
        threads.put(name, values, kind)


def _store(threads, words, address, value):
    content = np.stack([threads.get(name, words[-1]) for name in members(value)], 1).view(np.uint8)
    memory, places = threads.locate(address, words[1], content.shape[1])
    memory[places] = content


def _add_atomically(threads, words, address, value):
    values = threads.get(value, words[-1])
    memory, places = threads.locate(address, words[1], values.itemsize)
    elements = memory[: memory.size - memory.size % values.itemsize].view(values.dtype)
    np.add.at(elements, places[:, 0] // values.itemsize, values)


def _copy(threads, words, *operands):
    """It arrives at once: the twins are what notices a missing wait."""
    if words[2] in ("commit_group", "wait_group"):
        return
    target, source, size, is_ignored = operands
    shared, places = threads.locate(target, "shared", int(size))
    shared[places], reads = 0, ~threads.get(is_ignored, "pred")
    threads.active = threads.active[reads]
    if reads.any():
        memory, sources = threads.locate(source, "global", int(size))
        shared[places[reads]] = memory[sources]


def _barrier(threads, words, *operands):
    assert threads.are_whole(threads.block_size), "part of a block is at a barrier"
    if "red" in words:
        result, _, condition = operands
        votes = threads.get(condition, "pred").reshape(-1, threads.block_size)
        threads.put(result, votes.any(1).repeat(threads.block_size), "pred")


def _shuffle(threads, words, result, value, distance, clamp, mask):
    assert words[2] == "bfly" and (clamp, mask) == ("31", "-1") and threads.are_whole(_WARP)
    threads.put(result, threads.raw(value)[np.arange(len(threads.active)) ^ int(distance)], "b32")


def _lanes(threads):
    """Each thread's warp, its group of four in that warp, and twice its place in that group."""
    assert threads.are_whole(_WARP)
    number = np.arange(len(threads.active))
    return number // _WARP, number % _WARP // 4, number % 4 * 2


def _load_matrices(threads, words, result, address):
    memory, places = threads.locate(address, "shared", 16)
    matrices, (warp, row, column) = memory[places].view(np.uint16).reshape(-1, 4, 8, 8), _lanes(threads)
    matrices = (matrices.swapaxes(2, 3) if "trans" in words else matrices).astype(np.uint32)
    for k, name in enumerate(members(result)):
        threads.put(name, matrices[warp, k, row, column] | matrices[warp, k, row, column + 1] << 16, "b32")


def _multiply_matrices(threads, words, result, left, right, sums):
    def halves(vector):
        pairs = (threads.get(name, "b32").view(TYPES[words[-2]]).reshape(-1, 2) for name in members(vector))
        return [half.astype(float) for pair in pairs for half in pair.T]

    warp, group, place = _lanes(threads)
    a, b = np.zeros((warp[-1] + 1, 16, 16)), np.zeros((warp[-1] + 1, 16, 8))
    for i, values in enumerate(halves(left)):
        a[warp, group + 8 * (i // 2 % 2), place + i % 2 + 8 * (i // 4)] = values
    for i, values in enumerate(halves(right)):
        b[warp, place + i % 2 + 8 * (i // 2), group] = values
    products, totals = a @ b, [threads.get(name, "f32") for name in members(sums)]
    for i, name in enumerate(members(result)):
        threads.put(name, totals[i] + products[warp, group + 8 * (i // 2), place + i % 2], "f32")


_PLAIN = {
    "add": np.add,
    "sub": np.subtract,
    "div": _divide,
    "rem": np.fmod,
    "neg": np.negative,
    "abs": np.abs,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "ex2": np.exp2,
    "lg2": np.log2,
    "tanh": np.tanh,
    "copysign": lambda sign, magnitude: np.copysign(magnitude, sign),
}
INSTRUCTIONS = {
    **{name: _plain(function) for name, function in _PLAIN.items()},
    **dict.fromkeys(("mul", "mad", "fma"), _multiply),
    **dict.fromkeys(("set", "setp"), _compare),
    **dict.fromkeys(("mov", "cvta"), _move),
    **dict.fromkeys(("bar", "barrier"), _barrier),
    "min": _extremum(np.minimum, np.fmin),
    "max": _extremum(np.maximum, np.fmax),
    "shl": _shift(np.left_shift),
    "shr": _shift(np.right_shift),
    "shf": _funnel_shift,
    "prmt": _permute,
    "bfe": _extract_field,
    "bfi": _insert_field,
    "selp": _select,
    "cvt": _convert,
    "ld": _load,
    "st": _store,
    "red": _add_atomically,
    "cp": _copy,
    "shfl": _shuffle,
    "ldmatrix": _load_matrices,
    "mma": _multiply_matrices,
}
