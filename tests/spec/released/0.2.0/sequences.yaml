# The gallery's sequences.yaml as 0.2.0 shipped it. Never edit this file.
op: masked_mean
doc: The mean of the tokens that a mask keeps, and zero if it keeps none.
dtypes:
  T: [float16, float32, float64]
inputs:
  x: T[N, L, D]
  mask: bool[N, L]
outputs:
  y: T[N, D]
math: |
  count[n] = maximum(sum(mask[n, l]), 1)
  y[n, d] = sum(x[n, l, d], where=mask[n, l]) / count[n]
grad:
  wrt: [x]
examples:
  - inputs: {x: [[[1], [nan], [3]], [[4], [5], [6]]], mask: [[true, false, true], [false, false, false]]}
    outputs: {y: [[2], [0]]}
---
op: attention
doc: Scaled dot-product attention. With `causal`, a query sees no later key.
dtypes:
  T: [float32, float64]
inputs:
  query: T[*B, L, D]
  key: T[*B, M, D]
  value: T[*B, M, E]
attrs:
  causal: bool = false
  scale: float = 1 / sqrt(maximum(D, 1))
outputs:
  y: T[*B, L, E]
math: |
  score[b, l, m] = -inf if causal and m > l else scale * sum(query[b, l, d] * key[b, m, d])
  weight = softmax(score)
  y[b, l, e] = sum(weight[b, l, m] * value[b, m, e])
grad:
  wrt: [query, key, value]
examples:
  - inputs: {query: [[9], [0]], key: [[1], [2]], value: [[10], [20]]}
    attrs: {causal: true}
    outputs: {y: [[10], [15]]}
---
op: rotary_embedding
doc: Turn each pair of features by an angle that grows with the position.
dtypes:
  T: [float32, float64]
inputs:
  x: T[*B, L, (H, P)]
attrs:
  base: float = 10000
shapes: |
  assert base > 0
  H = 2
outputs:
  y: T[*B, L, (H, P)]
math: |
  angle[l, p] = l * base ** (-p / P)
  y[b, l, h, p] = x[b, l, h, p] * cos(angle[l, p]) + (2 * h - 1) * x[b, l, 1 - h, p] * sin(angle[l, p])
grad:
  wrt: [x]
examples:
  - inputs: {x: [[1, 2], [1, 0]]}
    outputs: {y: [[1, 2], [0.5403023059, 0.8414709848]]}
---
op: swiglu
doc: A gated linear layer, `silu(x @ gate.T) * (x @ up.T)`.
dtypes:
  T: [float32, float64]
inputs:
  x: T[*A, C]
  gate: T[K, C]
  up: T[K, C]
outputs:
  y: T[*A, K]
math: |
  gated = silu(linear(x, gate))
  raised = linear(x, up)
  y[a, k] = gated[a, k] * raised[a, k]
grad:
  wrt: [x, gate, up]
examples:
  - inputs: {x: [1, 2], gate: [[1, 0]], up: [[0, 5]]}
    outputs: {y: [7.310585786]}
