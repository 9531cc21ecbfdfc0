op: masked_attention
dtypes: {T: [float32]}
devices: [cpu]
inputs: {q: "T[B, L, D]", k: "T[B, M, D]", v: "T[B, M, D]"}
attrs: {causal: bool = true}
outputs: {y: "T[B, L, D]"}
math: |
  score[b, l, m] = -inf if causal and m > l else 0.3 * sum(q[b, l, d] * k[b, m, d])
  weight = softmax(score)
  y[b, l, d] = sum(weight[b, l, m] * v[b, m, d])
grad: {wrt: [q, k, v]}
cases:
  - shapes: {q: [2, 7, 3], k: [2, 100, 3], v: [2, 100, 3]}
  - shapes: {q: [3, 130, 4], k: [3, 117, 4], v: [3, 117, 4]}
---
op: about_the_diagonal
dtypes: {T: [float32]}
devices: [cpu]
inputs: {x: "T[L, M]"}
outputs: {later: "T[L]", least: "T[L]", y: "T[L, M]"}
math: |
  later[l] = sum(x[l, m] * fill(x[l, m - 1], 1), where=m > l + 2)
  least[l] = min(x[l, m] + later[l] if l + m < M else 9)
  y[l, m] = (0 if m - l < M - L else x[l, m] * least[l]) / 2 + m
cases:
  - shapes: {x: [150, 131]}
  - shapes: {x: [70, 160]}
  - shapes: {x: [1, 600]}
  - shapes: {x: [3, 1]}
---
op: sharpened
dtypes: {T: [float32]}
devices: [cpu]
inputs: {x: "T[L, M]"}
attrs: {scale: float = 1}
outputs: {y: "T[L, M]"}
math: |
  peak[l] = max(scale * x[l, m])
  y[l, m] = exp(scale * x[l, m] - peak[l])
