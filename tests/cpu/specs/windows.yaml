op: trough
doc: Steps of any sign, and windows that miss the array.
dtypes: {T: [float32]}
devices: [cpu]
inputs: {x: "T[N, H, W]"}
attrs: {stride: int = -2, dilation: int = 1, low: int = -9, count: int = 7}
shapes: |
  R = 2
  S = 3
  P = count
  Q = count
outputs: {y: "T[N, P, Q]", place: "int32[N, P, Q]"}
math: |
  y[n, p, q] = min(x[n, p * stride + r * dilation - low, q * stride + s * dilation - low])
  place[n, p, q] = argmin(x[n, p * stride + r * dilation - low, q * stride + s * dilation - low])
cases:
  - shapes: {x: [3, 9, 11]}
  - shapes: {x: [2, 0, 5]}
  - {shapes: {x: [3, 9, 11]}, attrs: {stride: 0, dilation: -1, low: -1}}
  - {shapes: {x: [2, 5, 5]}, attrs: {stride: 1099511627776, dilation: 1099511627776, low: 1099511627775}}
---
op: unpool
doc: The picks are data, and may name no tap, or one that lies outside.
dtypes: {T: [float32]}
devices: [cpu]
inputs: {x: "T[N, P, Q, C]", pick: "int32[N, P, Q, C]"}
attrs: {stride: int = 2, window: int = 3}
shapes: |
  R = window
  S = window
  H = 2 * P
  W = 2 * Q + 1
outputs: {y: "T[N, H, W, C]"}
math: |
  y[n, h, w, c] = sum(x[n, (h - r + 1) / stride, (w - s + 1) / stride, c],
                      where=int(pick[n, (h - r + 1) / stride, (w - s + 1) / stride, c]) == r * S + s)
cases:
  - shapes: {x: [2, 3, 5, 19], pick: [2, 3, 5, 19]}
  - shapes: {x: [2, 3, 5, 3], pick: [2, 3, 5, 3]}
  - {shapes: {x: [2, 3, 5, 19], pick: [2, 3, 5, 19]}, attrs: {stride: -1}}
  - {shapes: {x: [2, 3, 5, 19], pick: [2, 3, 5, 19]}, attrs: {stride: 0}}
---
op: power_pool
doc: A term of each element, and more than a factor afterwards.
dtypes: {T: [float32]}
devices: [cpu]
inputs: {x: "T[N, H, W]"}
shapes: |
  R = 3
  S = 3
  P = H // 2
  Q = W // 2
outputs: {y: "T[N, P, Q]"}
math: |
  y[n, p, q] = sqrt(1 + sum(x[n, 2 * p + r - 1, 2 * q + s - 1] ** 2))
grad: {wrt: [x]}
cases:
  - shapes: {x: [3, 9, 21]}
---
op: box_mean
dtypes: {T: [float32]}
devices: [cpu]
inputs: {x: "T[H, W]"}
shapes: |
  R = 3
  S = 2
outputs: {y: "T[H, W]"}
math: |
  y[h, w] = mean(x[h + r - R // 2, w + s])
grad: {wrt: [x]}
cases:
  - shapes: {x: [9, 37]}
  - shapes: {x: [1, 1]}
