"""Random statements of every form that has a schedule of its own, and the tensors that they need."""

from spec_forms import ANYWHERE, INDEX_TESTS, INSIDE, KINDS, REDUCTIONS, TESTS, VALUES, WINDOWED

GROUP = "S"


def dimension_of(index):
    return index[0].upper()


def _indices(dims):
    return [dim.lower() for dim in dims]


def _access(name, subscripts):
    return f"{name}[{', '.join(subscripts)}]" if subscripts else name


def _with_distinct_flags(line):
    """One flag tested twice can leave an arm unreachable, and an input without a gradient."""
    for test in ("if flag", 'if mode == "a"'):
        first, found, rest = line.partition(test)
        line = first + found + rest.replace(test, "if alpha > 0.4")
    return line


class Choices:
    def __init__(self, decisions):
        self._decisions = decisions

    def below(self, count):
        return next(self._decisions) % count if count > 1 else 0

    def chance(self, probability):
        return self.below(256) >= 256 * (1 - probability)

    def pick(self, items):
        return items[self.below(len(items))]

    def shuffled(self, items, count=None):
        left = list(items)
        return [left.pop(self.below(len(left))) for _ in range(len(left) if count is None else count)]

    def some(self, items, least=0):
        least = min(least, len(items))
        return self.shuffled(items, least + self.below(min(len(items), 3) - least + 1))


class Expressions(Choices):
    def __init__(self, decisions):
        super().__init__(decisions)
        self.kind = self.pick(KINDS)
        self.dimensions = list("ABCD"[: 1 + self.below(4)])
        self.windows, self.groups, self.rank = ["R", "Q"], set(), None
        self.inputs = {}  # the dtype and dimensions of each
        self.readable = {}  # the dimensions of each tensor that holds values of the op's kind
        self.unread = []
        self.kept = set()  # inputs that say how many axes a group has, whether they are read or not
        if self.chance(0.24):
            self.dimensions[-1], self.rank = GROUP, self.pick([None, None, 1, 2])
            self.groups = {GROUP, "W"}
            self.windows += ["W"]  # a group of windows, for the axes of a ranked group
            self.kept = {self.new_input("x", "T", [GROUP])}

    def new_input(self, prefix, dtype, dims):
        name = f"{prefix}{len(self.inputs)}"
        self.inputs[name] = (dtype, dims)
        if prefix == "x":
            self.readable[name] = dims
        return name

    def single(self, indices):
        """The indices that are not those of a group."""
        return [index for index in indices if dimension_of(index) not in self.groups]

    def side_read(self, prefix, dtype, indices):
        """An element of a new mask or index tensor."""
        chosen = self.some(indices, 1)[:2]
        return _access(self.new_input(prefix, dtype, [dimension_of(index) for index in chosen]), chosen)

    def subscript(self, dim, indices, may_be_outside):
        own = self.pick([index for index in indices if dimension_of(index) == dim])
        is_group = dim in self.groups
        if is_group and self.rank is None:
            return own
        taps = [i for i in indices if dimension_of(i) in self.windows and (i == "w") == is_group]
        if may_be_outside and taps and dim not in self.windows and self.chance(0.5):
            return self.pick(WINDOWED).format(i=own, r=self.pick(taps))
        if not self.chance(0.18):
            return own
        if not is_group and self.chance(0.2):
            return self.side_read("ids", self.pick(["int64", "int32", "uint8"]), indices)
        forms = ANYWHERE if may_be_outside and self.chance(0.7) else INSIDE
        return self.pick(forms).format(i=own, j=own if is_group else self.pick(self.single(indices)), N=dim)

    def new_read(self, chosen, indices, may_be_outside, bare=()):
        """An element of a new input with an axis for each chosen index."""
        dtype = self.pick(["T"] * 14 + ["U", "float32"]) if self.kind == "float" and self.readable else "T"
        dims = [dimension_of(index) for index in chosen]
        subscripts = [
            index if index in bare else self.subscript(dim, indices, may_be_outside)
            for index, dim in zip(chosen, dims, strict=True)
        ]
        return _access(self.new_input("x", dtype, dims), subscripts)

    def read(self, indices, in_reduction, needed=()):
        """An element of a tensor, old or new. It has a bare subscript for each of `needed`."""
        dims = {dimension_of(index) for index in indices}
        fitting = [name for name, own in self.readable.items() if dims >= set(own)]
        fresh = [name for name in fitting if name in self.unread]
        filled = self.kind != "bool" and self.chance(0.12)
        if fitting and not needed and (fresh or len(self.inputs) > 5 or not self.chance(0.5)):
            name = self.pick(fresh or fitting)
            self.unread = [other for other in self.unread if other != name]
            subscripts = [self.subscript(dim, indices, filled or in_reduction) for dim in self.readable[name]]
            element = _access(name, subscripts)
        else:
            chosen = dict.fromkeys([*needed, *self.some(indices, not self.chance(0.1))])
            element = self.new_read(self.shuffled(chosen), indices, filled or in_reduction, needed)
        return f"fill({element}, {self.below(2)})" if filled and "[" in element else element

    def condition(self, indices, in_reduction):
        single = self.single(indices)
        kind = self.pick(["value", "value", "mask", "index", "length"] if single else ["value"])
        if kind == "value":
            return self.pick(TESTS[self.kind]).format(self.read(indices, in_reduction))
        if kind == "mask":
            return self.side_read("mask", "bool", indices)
        if kind == "length":
            length = self.side_read("length", "int32", indices)
            return f"{self.pick(single)} {self.pick(['<', '==', '!='])} {length}"
        return self.pick(INDEX_TESTS).format(i=self.pick(single), j=self.pick(single))

    def value(self, indices, depth, in_reduction):
        if depth == 0 or not self.chance(0.85):
            element = self.read(indices, in_reduction)
            if self.kind == "float" and self.single(indices) and self.chance(0.1):
                index = self.pick(self.single(indices))
                if self.chance(0.3):
                    return f"({element} * {self.side_read('codes', 'int8', indices)} / 64)"
                return f"({element} + {index} / {dimension_of(index)})"
            return element
        form = self.pick(VALUES[self.kind])
        operands = [self.value(indices, depth - 1, in_reduction) for part in ("{0}", "{1}") if part in form]
        return form.format(*operands, c="{c}" in form and self.condition(indices, in_reduction))

    def other_indices(self, left):
        free = [dim for dim in self.dimensions if dim not in self.groups or dim.lower() not in left]
        return [dim.lower() + "2" * (dim.lower() in left) for dim in free]

    def reduction(self, left, ops):
        others = self.other_indices(left)
        taps = ["w" if self.rank and "s" in left else "r"] * (not others or (bool(left) and self.chance(0.3)))
        reduced = [*self.some(others, not taps)[: 1 if taps or len(left) > 1 else 2], *taps]
        indices = [*left, *reduced]
        body = self.value(indices, self.below(3), True)
        if not all(f"{index}]" in body for index in reduced):
            operator = "and" if self.kind == "bool" else self.pick("**+-")
            body = f"{body} {operator} {self.read(indices, True, reduced)}"
        return self.reduce(self.pick(ops), body, indices)

    def reduce(self, op, body, indices):
        is_float = self.kind == "float"
        body = f"1 + tanh({body}) / 4" if op == "prod" and is_float else body
        where = f", where={self.condition(indices, True)}" if self.chance(0.2) else ""
        # An empty max is infinite: such values would hide all that follows.
        tame = {"max": "maximum({}, -3)", "min": "minimum({}, 3)"} if is_float else {}
        return tame.get(op, "{}").format(f"{op}({body}{where})")


class Math(Expressions):
    def __init__(self, decisions):
        super().__init__(decisions)
        self.outputs, self.updates, self.lines = {}, [], []
        self.derived = {}  # the lines of `shapes` that define the dimensions of windows' results
        self.sources = set()  # the dimensions that those read
        self.passed_whole = set()

    def write(self):
        count = self.pick([1, 1, 2, 2, 2, 3, 4])
        for number in range(count - 1):
            self.pick([self.define] * 6 + [self.update, self.position, self.call])(f"t{number}")
        self.define("y")
        self.lines = [_with_distinct_flags(line) for line in self.lines]
        self.outputs = {name: ("T", self.readable[name]) for name in ["y", *self.unread]} | self.outputs

    def left_side(self):
        dims = self.some(self.dimensions, not self.chance(0.1))
        if self.unread and not self.chance(0.3):  # so that statements build on one another
            dims = list(dict.fromkeys([*dims[:1], *self.readable[self.unread[-1]]]))[-4:]
        return _indices(dims)

    def assign(self, name, left, value):
        self.lines.append(f"{_access(name, left)} = {value}")
        self.readable[name] = [dimension_of(index) for index in left]
        self.unread.append(name)
        if name != "y" and self.chance(0.2):
            self.outputs[name] = (self.pick(["T", "U"]) if self.kind == "float" else "T", self.readable[name])

    def define(self, name):
        forms = (
            [self.plain] * 6 + [self.pooling] + [self.contraction, self.contraction] * (self.kind != "bool")
        )
        self.pick(forms + [self.normalisation] * (self.kind == "float"))(name)

    def right_side(self, left):
        if not self.chance(0.55):
            return self.value(left, 1 + self.below(3), False)
        return self.finished(self.reduction(left, REDUCTIONS[self.kind]), left)

    def finished(self, reduction, left):
        if self.kind == "bool" or not self.chance(0.35):
            return reduction
        combined = f"{reduction} {self.pick('+*-')} {self.value(left, self.below(2), False)}"
        return self.pick(["{}", "relu({})", "tanh({})"] if self.kind == "float" else ["{}"]).format(combined)

    def plain(self, name):
        left = self.left_side()
        self.assign(name, left, self.right_side(left))

    def slide(self, dims):
        """Windows over some of a tensor's axes: its subscripts, the result's indices, and the windows'."""
        subscripts, left, taps = _indices(dims), _indices(dims), []
        plain = [at for at, dim in enumerate(dims) if dim in "ABCD"]
        for at, window, result in zip(self.some(plain, 1), "RQ", "OP", strict=False):
            dim, tap, step = dims[at], window.lower(), self.pick(["1", "1", "stride", "2"])
            taps.append(tap)
            if result in self.derived or self.rank or not self.chance(0.6):
                subscripts[at] = self.pick(WINDOWED[:1] * 4 + WINDOWED).format(i=left[at], r=tap)
                continue
            low, high, left[at] = f"low_{tap}", f"high_{tap}", result.lower()
            self.derived[result] = (
                f"assert {step} >= 1\n" * (step == "stride")
                + f"{low}, {high} = pads(padding, {dim}, {window}, {step}, 1)\n"
                + f"{result} = ({dim} + {low} + {high} - {window}) // {step} + 1\n"
            )
            self.sources |= {dim, window}
            self.dimensions.append(result)
            subscripts[at] = f"{left[at]} * {step} + {tap} - {low}"
        return subscripts, left, taps

    def source(self, least=1):
        """A tensor with distinct dimensions: the last result, or else a new input."""
        if self.unread and len(self.readable[self.unread[-1]]) >= least:
            name = self.unread.pop()
            return name, self.readable[name]
        dims = self.shuffled(self.dimensions)[: self.pick([4, 3, 2, 1])]
        return self.new_input("x", "T", dims), dims

    def pooling(self, name):
        source, dims = self.source()
        subscripts, left, taps = self.slide(dims)
        element = _access(source, subscripts)
        if not taps:
            return self.assign(name, left, element)
        if self.kind == "float" and self.chance(0.2):
            self.lines.append(f"{_access(f'at_{name}', left)} = argmax({element})")
            self.outputs[f"at_{name}"] = ("int32", [dimension_of(index) for index in left])
            return self.assign(name, left, f"max({element})")
        op = self.pick(REDUCTIONS[self.kind])
        return self.assign(name, left, self.finished(self.reduce(op, element, [*left, *taps]), left))

    def contraction(self, name):
        """A product of two tensors: a matrix product, or a convolution with any roles for its axes."""
        source, dims = self.source()
        subscripts, left, taps = (
            self.slide(dims) if self.chance(0.55) else (_indices(dims), _indices(dims), [])
        )
        bare = [index for index in left if index in subscripts]
        summed = self.some(bare, not taps)[:2]
        left = [index for index in left if index not in summed]
        shared = [index for index in bare if index not in summed and self.chance(0.2)]
        added = ["k"] * ("k" not in subscripts and len(left) < 4 and not self.chance(0.2))
        self.dimensions += ["K"] * (bool(added) and "K" not in self.dimensions)
        weights = self.shuffled([*added, *summed, *shared, *taps])
        left = self.shuffled(left + added) if self.chance(0.5) else left + added
        product = f"{_access(source, subscripts)} * {self.new_read(weights, weights, True, weights)}"
        total = (
            self.reduce("sum", product, [*left, *summed, *taps]) if self.chance(0.2) else f"sum({product})"
        )
        self.assign(name, left, self.finished(total, left))

    def normalisation(self, name):
        """Statistics over some axes, which then scale the tensor that they came from."""
        source, dims = self.source()
        left = _indices(dims)
        reduced = self.some(left, 1)
        kept = [index for index in left if index not in reduced]
        x, first, second = _access(source, left), _access(f"m_{name}", kept), _access(f"v_{name}", kept)
        statistics, value = self.pick(
            [
                ([f"mean({x})", f"mean(({x} - {first}) ** 2)"], f"({x} - {first}) * rsqrt({second} + 0.1)"),
                ([f"max({x})", f"sum(exp({x} - {first}))"], f"exp({x} - {first}) / {second}"),
                ([f"sum({x} * {x})", f"max(abs({x}))"], f"{x} / sqrt({first} + 1) - {second}"),
            ]
        )
        self.lines += [f"{first} = {statistics[0]}", f"{second} = {statistics[1]}"]
        if self.chance(0.4):
            kept_dims = [dimension_of(index) for index in kept]
            self.outputs |= {f"m_{name}": ("U", kept_dims), f"v_{name}": ("U", kept_dims)}
        self.assign(name, left, self.finished(value, left))

    def position(self, name):
        if self.kind not in ("float", "integer"):
            return self.plain(name)
        left = self.left_side()
        self.outputs[f"at_{name}"] = ("int64", [dimension_of(index) for index in left])
        return self.lines.append(
            f"{_access(f'at_{name}', left)} = {self.reduction(left, ['argmax', 'argmin'])}"
        )

    def call(self, name):
        """A built-in op on whole tensors."""
        if self.kind != "float" or self.groups:
            return self.plain(name)
        source, dims = self.source()
        axis = self.below(len(dims))
        calls = [f"{name} = softmax({source}, axis={axis})", f"{name} = elu({source}, alpha=alpha)"]
        calls += [f"{name} = layer_norm({source}, {{last}}, {{last}})"]
        calls += [f"{name}, _, _ = batch_norm_training({source}, {{along}}, {{along}}, axis={axis})"]
        call = self.pick(calls)
        sides = {"last": dims[-1], "along": dims[axis]}
        named = {key: self.new_input("x", "U", [dim]) for key, dim in sides.items() if key in call}
        self.passed_whole |= {source, *named.values()}
        self.lines.append(call.format(**named))
        self.readable[name] = dims
        left = self.shuffled(_indices(dims))
        return self.assign(f"{name}_used", left, self.finished(_access(name, _indices(dims)), left))

    def update(self, _):
        left = self.left_side()
        dims = [dimension_of(index) for index in left]
        name = self.new_input("ref", "T", dims)
        self.updates.append(name)
        if self.kind == "bool" or not self.single(left) or not self.chance(0.6):
            self.readable[name] = dims
            operator = "=" if self.kind == "bool" else self.pick(["=", "+=", "-="])
            self.lines.append(f"{_access(name, left)} {operator} {self.right_side(left)}")
            return
        index = self.pick(self.single(left))
        place = self.pick(["ids", "ids", f"{index} // 2", f"minimum({index}, 2)"])
        if place == "ids":
            chosen = list(dict.fromkeys([index, *self.some(left)[:1]]))
            place = _access(self.new_input("ids", "int64", [dimension_of(i) for i in chosen]), chosen)
        value = f"{self.value(left, 1, False)} * {self.read(left, False, left)}"
        subscripts = [place if other == index else other for other in left]
        self.lines.append(f"{_access(name, subscripts)} {self.pick('+-')}= {value}")
        self.readable[name] = dims
