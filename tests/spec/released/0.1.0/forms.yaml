# The rest of what 0.1.0 read, including its looser spellings. Never edit this file.
op: spellings
dtypes: {T: [float32, float64], I: int32}
devices: {cuda: {T: float32}}
inputs:
  <<: {größe: "T[]"}
  x: &row T[N]
  w: T[N] = 0.5
  step: I[]
attrs:
  mode: choice[on, no, "1"] = no
  wide: bool = False
  scale: float = 1 / sqrt(N)
  limit: float = -inf
outputs: {y: *row, big: "bool[N]"}
updates:
layouts:
math: >
  y[n] = maximum(x[n] * scale * w[n] + größe + step, limit) if mode in ("no", "1") and not wide else pi;
  big[n] = 3 < y[n] <= 4
grad: {wrt: x}
examples:
  - inputs: {größe: 1e0, x: [4, 8, 12, .inf], step: 1}
    attrs: {wide: no}
    dtypes: {T: float64}
    outputs: {y: [3, 4, 5, inf], big: [false, true, false, false]}
cases:
  - shapes: {größe: [], x: [3], step: []}
---
op: branches
ranks: [1, 2]
inputs: {x: "float32[N, *I]"}
attrs: {step: ints = 2, up: bool = true}
shapes: |
  *R = 2
  if up:
    assert step >= 1
    O = (I + step - 1) // step
  elif size(I) > 4:
    O = I // step
  else:
    O = I
  first, last = 0, N - 1
outputs: {y: "float32[*O]"}
math: y[o] = prod(x[last, o * step + r]) - fill(x[first, o / 2], 0)
examples:
  - {inputs: {x: [[1, 2, 3], [4, 5, 6]]}, outputs: {y: [19, 6]}}
---
op: tally
inputs: {counts: "int64[B]", total: "complex64[]", values: "uint8[N]", z: "complex64[N]"}
updates: [counts, total]
outputs: {rarest: "int32[]"}
math: |
  counts[minimum((values[n] + 200) // 100, B - 1)] += 1
  total -= sum(z[n] * z[n], where=values[n] % 2 == 0)
  rarest = argmin(counts[b])
examples:
  - inputs: {counts: [0, 0, 0], total: 1, values: [0, 1, 2], z: [1j, 5, 2]}
    outputs: {counts: [0, 0, 3], total: -2, rarest: 0}
---
op: halved
dtypes: {T: [float32]}
inputs: {x: "T[*S]"}
outputs: {y: "T[*S]"}
math: y[s] = x[s] / 2
---
op: block
inputs: {x: "float32[N, H, C]", w: "float32[R, C, K]", seen: "float32[N, H, C]"}
updates: seen
outputs: {y: "float32[N, P, K]", pooled: "float32[N, K]"}
math: |
  assign_add(seen, x)
  z = softmax(conv1d(x, w, None, padding=[(1, 0)], layout="NHWC"), axis=1)
  y[n, p, k] = halved(leaky_relu(z[n, p, k], alpha=0.1))
  pooled[n, k] = sum(stop_gradient(y[n, p, k]))
grad: {wrt: [x, w], saved: y}
examples:
  - inputs: {x: [[[3], [0]]], w: [[[1]], [[1]]], seen: [[[1], [1]]]}
    outputs: {y: [[[0.25], [0.25]]], pooled: [[0.5]], seen: [[[4], [1]]]}
