"""The pieces of math that random specs are made of. In each list the plainest comes first."""

DTYPES = {
    "float": ["float32", "float32", "float32", "float64", "float16", "bfloat16"],
    "integer": ["int32", "int8", "uint8", "int16", "uint16", "uint32", "int64", "uint64"],
    "complex": ["complex64", "complex128"],
    "bool": ["bool"],
}
KINDS = [*["float"] * 32, *["integer"] * 5, *["complex"] * 2, "bool"]

# {0} and {1} are values, and {c} is a condition.
_SELECTIONS = ["where({c}, {0}, {1})", "({0} if flag else {1})"]
_ARITHMETIC = ["({0} + {1})", "({0} - {1})", "({0} * {1})"]
VALUES = {
    "float": [
        *_ARITHMETIC * 4,
        *_SELECTIONS,
        *["({0} if {c} else 0)", '({0} if mode == "a" else {1})', "({0} * stop_gradient({1}))"],
        *["maximum({0}, {1})", "minimum({0}, {1})", "({0} / (1 + {1} ** 2))", "({0} * ({c}))"],
        *["-{0}", "abs({0})", "({0} ** 2)", "(alpha * {0})", "({0} + 0.3)", "({0} / 3)", "floor({0})"],
        *["tanh({0})", "sigmoid({0})", "erf({0})", "sin({0})", "exp(-abs({0}))", "expm1(cos({0}))"],
        *["log1p({0} ** 2)", "log(2 + abs({0}))", "sqrt(1 + {0} ** 2)", "rsqrt(0.5 + abs({0}))"],
        *["(1 + abs({0})) ** 0.7", "where({0} > 0.1, log({0}), {1})", "relu({0})", "silu({0})"],
        *["leaky_relu({0}, alpha=alpha)", "blend({0}, {1})", "({0} % 1.5)"],
    ],
    "integer": [
        *_ARITHMETIC * 2,
        *_SELECTIONS,
        *["maximum({0}, {1})", "minimum({0}, {1})", "({0} // {1})", "({0} % {1})", "({0} // 3)"],
        *["({0} % 5)", "abs({0})", "({0} + 7)", "({0} * 3)", "relu({0})"],
    ],
    "complex": [*_ARITHMETIC, *_SELECTIONS, "-{0}", "({0} / 3)", "(alpha * {0})"],
    "bool": ["({0} and {1})", "({0} or {1})", "(not {0})", "({0} != {1})", *_SELECTIONS],
}
TESTS = {
    "float": ["{0} > 0", "{0} <= 0"],
    "integer": ["{0} > 0", "{0} <= 1"],
    "complex": ["{0} != 0"],
    "bool": ["{0}"],
}
REDUCTIONS = {
    "float": ["sum", "sum", "sum", "mean", "mean", "max", "min", "prod"],
    "integer": ["sum", "sum", "max", "min", "prod"],
    "complex": ["sum", "mean"],
    "bool": ["max", "min"],
}
INDEX_TESTS = ["{i} <= {j}", "{i} % 2 == 0", "{i} > 0 and {j} != 2", "{i} < 2 or {j} > 3"]

# Subscripts of an axis of size {N}, from its own index {i} and any index {j}.
INSIDE = [
    "{N} - 1 - {i}",
    "{i} // 2",
    "minimum({N} - 1, 1)",
    "({i} + 1) % {N}",
    "({i} + {j}) % {N}",
    "({i} - shift) % {N}",
    "minimum({i} + 1, {N} - 1)",
    "maximum({i} - {j}, 0)",
    "int({i} * 0.37)",
]
ANYWHERE = [
    "{i} + 1",
    "{i} - 2",
    "{i} + shift",
    "2 * {i}",
    "5 * {i} - 1",
    "{i} / 2",
    "{i} // 3 + 1",
    "{j} + 0",
    "0",
    "1",
    "{N} - 1",
    "{i} + {j} - 1",
    "{i} - {j}",
    "abs({i} - {j})",
    "2 * {i} + {j} - 1",
    "({i} + {j}) / 2",
    "{i} * {j}",
    "{i} // shift",
    "({i} + {j}) % shift",
    "{i} + {N} // shift",
    "{i} * (2 % shift)",
]
# The same, with a window's index {r}.
WINDOWED = [
    "{i} + {r} - 1",
    "{i} - {r}",
    "2 * {i} + {r}",
    "{i} + 2 * {r} - shift",
    "({i} + 1 - {r}) / 2",
    "({i} + shift - {r}) / stride",
    "{i} * stride + {r} - shift",
]

ATTRIBUTES = {
    "alpha": "float = 0.5",
    "shift": "int = 1",
    "stride": "int = 2",
    "padding": 'padding = "same"',
    "flag": "bool = true",
    "mode": 'choice[a, b] = "a"',
}

# An op of the project's own, for the math to call.
BLEND = """\
op: blend
devices: [cpu]
dtypes: {T: [float16, bfloat16, float32, float64]}
inputs: {p: "T[*S]", q: "T[*S]"}
outputs: {y: "T[*S]"}
math: |
  gap[s] = q[s] - p[s]
  y[s] = p[s] + gap[s] / 4
"""
