op: centred_rows
dtypes: {T: [float32]}
devices: [cpu]
inputs: {x: "T[N, C]", scale: "T[C]"}
outputs: {y: "T[N, C]", peak: "int32[N]"}
math: |
  middle[n] = mean(x[n, c])
  y[n, c] = (x[n, c] - middle[n]) * scale[c] + n
  peak[n] = argmax(x[n, c])
cases:
  - shapes: {x: [64, 1], scale: [1]}
  - shapes: {x: [45, 2], scale: [2]}
  - shapes: {x: [45, 3], scale: [3]}
  - shapes: {x: [31, 4], scale: [4]}
  - shapes: {x: [63, 7], scale: [7]}
  - shapes: {x: [3001, 33], scale: [33]}
---
op: from_first_row
dtypes: {T: [float32]}
devices: [cpu]
inputs: {x: "T[N, C]"}
outputs: {y: "T[N, C]"}
math: |
  y[n, c] = x[n, c] - fill(x[0, c], 0)
cases:
  - shapes: {x: [65, 3]}
---
op: window_peak
dtypes: {T: [float32]}
devices: [cpu]
inputs: {x: "T[N, H, W]"}
attrs: {stride: int = 2, low: int = 1}
shapes: |
  assert stride >= 1
  R = 3
  S = 3
  P = H // stride
  Q = W // stride
outputs: {y: "T[N, P, Q]"}
math: |
  y[n, p, q] = max(x[n, p * stride + r - low, q * stride + s - low])
grad: {wrt: [x]}
cases:
  - shapes: {x: [16, 7, 7]}
  - shapes: {x: [45, 13, 14]}
  - {shapes: {x: [30, 6, 9]}, attrs: {low: 0}}
  - shapes: {x: [2, 5, 32]}
  - shapes: {x: [2, 4, 131]}
---
op: segment_sum
dtypes: {T: [float32]}
devices: [cpu]
inputs: {x: "T[N, D]", segment: "int32[N]"}
attrs: {segments: int = 3}
shapes: K = segments
outputs: {y: "T[K, D]"}
math: |
  y[k, d] = sum(x[n, d], where=segment[n] == k)
cases:
  - shapes: {x: [50, 37], segment: [50]}
---
op: tally
dtypes: {T: [float32]}
devices: [cpu]
inputs: {counts: "int64[K]", totals: "T[K]", x: "T[N]"}
updates: [counts, totals]
math: |
  counts[int(x[n])] += x[n] > 1
  totals[int(x[n])] += x[n]
---
op: covariance
dtypes: {T: [float32]}
devices: [cpu]
inputs: {x: "T[N, C]", w: "T[N, C]"}
outputs: {y: "T[C]"}
math: |
  middle[c] = mean(x[n, c])
  y[c] = sum(w[n, c] * (x[n, c] - middle[c]))
cases:
  - shapes: {x: [0, 5], w: [0, 5]}
  - shapes: {x: [33, 17], w: [33, 17]}
  - shapes: {x: [2000, 40], w: [2000, 40]}
---
op: blended_spread
dtypes: {T: [float32]}
devices: [cpu]
inputs: {x: "T[N, C]", old: "T[C]"}
outputs: {new: "T[C]", spread: "T[C]"}
math: |
  middle[c] = mean(x[n, c])
  new[c] = middle[c] + 1
  spread[c] = sum((x[n, c] - middle[c]) ** 2) + old[c]
---
op: smoothed_twice
dtypes: {T: [float32]}
devices: [cpu]
inputs: {x: "T[N, L, C]", weight: "T[C]"}
shapes: R = 3
outputs: {y: "T[N, L, C]"}
math: |
  once[n, l, c] = max(x[n, l + r - 1, c])
  y[n, l, c] = min(once[n, l + r - 1, c]) * weight[c]
---
op: strided_slice
dtypes: {T: [float32, int16]}
devices: [cpu]
inputs: {x: "T[A, B, C]"}
attrs: {size: int = 9, shift: int = 0, step: int = 1, divisor: int = 1, repeat: int = 1}
shapes: |
  assert size >= 0
  P = size
  Q = size
  R = size
outputs: {y: "T[P, Q, R]"}
math: |
  y[p, q, r] = fill(x[p // repeat, (q * step + shift) / divisor, (r * step + shift) / divisor], 7)
cases:
  - {shapes: {x: [3, 20, 30]}, attrs: {shift: 25, step: -1, size: 40, repeat: 13}}
  - {shapes: {x: [2, 5, 40]}, attrs: {shift: -4, step: 6, divisor: 4, size: 33, repeat: 3}}
  - {shapes: {x: [2, 5, 4]}, attrs: {shift: 3, step: 6, divisor: 4}}
  - {shapes: {x: [2, 5, 4]}, attrs: {shift: 3, step: 0, repeat: 0}}
  - {shapes: {x: [2, 5, 4]}, attrs: {shift: -8, divisor: -2, repeat: -2}}
  - {shapes: {x: [2, 5, 4]}, attrs: {divisor: 0}}
---
op: doubled
dtypes: {T: [float32], U: [float16]}
devices: [cpu]
inputs: {x: "T[N, W]", like: "U[]"}
shapes: |
  Q = 2 * W
outputs: {y: "U[N, Q]"}
math: |
  y[n, q] = x[n, q // 2]
cases:
  - shapes: {x: [300, 7], like: []}
  - shapes: {x: [2, 5001], like: []}
---
op: grouped_columns
dtypes: {T: [float32]}
devices: [cpu]
inputs: {x: "T[N, S, G, C]", scale: "T[G, C]"}
outputs: {y: "T[N, S, G, C]"}
math: |
  middle[n, g] = mean(x[n, s, g, c])
  spread[n, g] = mean((x[n, s, g, c] - middle[n, g]) ** 2)
  y[n, s, g, c] = (x[n, s, g, c] - middle[n, g]) * rsqrt(spread[n, g] + 1e-3) * scale[g, c]
grad: {wrt: [x, scale]}
cases:
  - shapes: {x: [3, 16, 4, 2], scale: [4, 2]}
  - shapes: {x: [1, 1301, 5, 7], scale: [5, 7]}
  - shapes: {x: [2, 3, 2, 17], scale: [2, 17]}
---
op: shuffled
dtypes: {T: [float32], U: [float16, float32]}
devices: [cpu]
inputs: {x: "T[A, B, C, D]", like: "U[]"}
outputs: {y: "U[C, A, D, B]"}
math: |
  y[c, a, d, b] = x[a, b, c, d]
cases:
  - {shapes: {x: [2, 19, 3, 17], like: []}}
  - {shapes: {x: [2, 3, 3, 40], like: []}}
  - shapes: {x: [2, 0, 3, 4], like: []}
---
op: past_the_edges
dtypes: {T: [float32]}
devices: [cpu]
inputs: {x: "T[N, W]"}
attrs: {shift: int = 1, length: int = 40}
shapes: |
  assert W >= 1 and length >= 0
  Q = length
outputs: {y: "T[N, Q]"}
math: |
  y[n, q] = x[n, (q + shift) % W] + 3 * x[n, minimum(maximum(q - shift, 0), W - 1)]
cases:
  - shapes: {x: [3, 40]}
  - {shapes: {x: [3, 40]}, attrs: {shift: -19}}
  - {shapes: {x: [2, 17]}, attrs: {shift: 100, length: 70}}
  - {shapes: {x: [2, 3]}, attrs: {shift: -2}}
  - {shapes: {x: [1, 1]}, attrs: {shift: 0, length: 5}}
