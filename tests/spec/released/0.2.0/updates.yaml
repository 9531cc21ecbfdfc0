# The gallery's updates.yaml as 0.2.0 shipped it. Never edit this file.
op: adamw_step
doc: One step of AdamW, in one pass over the weights and both moments. `step` counts from 1.
dtypes:
  T: [float32, float64]
inputs:
  weight: T[*S]
  mean: T[*S]
  square: T[*S]
  gradient: T[*S]
  step: int64[]
attrs:
  rate: float = 1e-3
  beta1: float = 0.9
  beta2: float = 0.999
  decay: float = 0.01
  epsilon: float = 1e-8
updates: [weight, mean, square]
math: |
  mean[s] = beta1 * mean[s] + (1 - beta1) * gradient[s]
  square[s] = beta2 * square[s] + (1 - beta2) * gradient[s] ** 2
  direction[s] = mean[s] / (1 - beta1 ** step) / (sqrt(square[s] / (1 - beta2 ** step)) + epsilon)
  weight[s] -= rate * (direction[s] + decay * weight[s])
examples:
  - inputs: {weight: [1], mean: [0], square: [0], gradient: [-4], step: 1}
    attrs: {rate: 0.5, beta1: 0.5, beta2: 0.75, decay: 0.5, epsilon: 0}
    outputs: {weight: [1.25], mean: [-2], square: [4]}
---
op: embedding_bag
doc: The weighted sum of the rows of `table` that each bag names. A negative id is padding.
dtypes:
  T: [float32, float64]
inputs:
  table: T[V, D]
  ids: int64[N, L]
  weights: T[N, L] = 1
outputs:
  y: T[N, D]
math: |
  y[n, d] = sum(weights[n, l] * table[ids[n, l], d], where=ids[n, l] >= 0)
grad:
  wrt: [table, weights]
examples:
  - inputs: {table: [[1, 2], [10, 20]], ids: [[1, 1, 0], [0, -1, -1]]}
    outputs: {y: [[21, 42], [1, 2]]}
---
op: sparse_descent
doc: Step the named rows of `table` against their gradients. Repeated ids add up.
dtypes:
  T: [float32, float64]
inputs:
  table: T[V, D]
  ids: int32[N]
  gradient: T[N, D]
attrs:
  rate: float = 0.1
updates: [table]
math: |
  table[ids[n], d] -= rate * gradient[n, d]
examples:
  - inputs: {table: [[1], [1]], ids: [1, 1], gradient: [[2], [4]]}
    attrs: {rate: 0.5}
    outputs: {table: [[1], [-2]]}
---
op: add_to_histogram
doc: Count values into equal bins from `low` to `high`. The end bins take what lies beyond them; NaN is left out.
dtypes:
  T: [float32, float64]
inputs:
  counts: int64[K]
  x: T[*S]
attrs:
  low: float = 0
  high: float = 1
shapes: |
  assert K >= 1 and low < high
updates: [counts]
math: |
  bin[s] = minimum(maximum(int((x[s] - low) * (K / (high - low))), 0), K - 1)
  counts[bin[s]] += x[s] == x[s]
examples:
  - inputs: {counts: [0, 0, 0, 10], x: [-inf, 0.1, 0.3, nan, 0.99, 7]}
    outputs: {counts: [2, 1, 0, 12]}
