op: causal_scores
devices: [cpu]
inputs:
  q: float32[B, L, H, D]
  k: float32[B, L, H, D]
  slope: float32[H]
attrs:
  scale: float
outputs:
  y: float32[B, H, L, L]
math: |
  s[b, h, l, l2] = sum(q[b, l, h, d] * k[b, l2, h, d])
  y[b, h, l, l2] = s[b, h, l, l2] * scale - slope[h] * (l - l2) if l2 <= l else -inf
---
op: is_far
devices: [cpu]
inputs:
  x: float32[N, D]
  centres: float32[M, D]
  limit: float32[N, M]
outputs:
  y: bool[M, N]
math: |
  y[m, n] = sum(abs(x[n, d] - centres[m, d])) > limit[n, m]
---
op: smooth
devices: [cpu]
inputs:
  x: float32[B, L]
  h: float32[R]
outputs:
  y: float32[B, L]
math: |
  y[b, l] = sum(x[b, l + r - R // 2] * h[R - 1 - r])
---
op: lagged_products
devices: [cpu]
inputs:
  x: float32[C, L]
attrs:
  lags: int
shapes: |
  K = lags
outputs:
  y: float32[C, C, K]
math: |
  y[c, c2, k] = sum(x[c, l] * x[c2, l + k])
---
op: paired_lags
devices: [cpu]
inputs:
  x: float32[B, L]
  z: float32[B, L]
attrs:
  lags: int
shapes: |
  K = lags
outputs:
  y: float32[B, K]
math: |
  y[b, k] = sum(x[b, l] * z[b, l + k])
---
op: masked_scores
devices: [cpu]
inputs:
  q: float32[L, D]
  k: float32[M, D]
attrs:
  causal: bool
outputs:
  y: float32[L, M]
math: |
  y[l, m] = 0 if causal and m > l else sum(q[l, d] * k[m, d])
grad:
  wrt: [q, k]
---
op: fourier
devices: [cpu]
dtypes:
  T: [float16, float32, float64]
inputs:
  x: T[A, R, B]
attrs:
  period: int
  bins: int
shapes: |
  K = bins
outputs:
  real: T[A, K, B]
  imaginary: T[A, K, B]
math: |
  real[a, k, b] = sum(x[a, r, b] * cos(2 * pi * k * r / period))
  imaginary[a, k, b] = -sum(x[a, r, b] * sin(2 * pi * k * r / period))
---
op: sines_of_frames
devices: [cpu]
inputs:
  x: float32[B, L]
  window: float32[R]
attrs:
  hop: int
shapes: |
  assert hop >= 1
  F = (L - R) // hop + 1
outputs:
  y: float32[B, F, R]
math: |
  frame[b, f, r] = x[b, f * hop + r] * window[r]
  angle[r2, r] = -2 * pi * (r2 * r % R) / R
  y[b, f, r2] = sum(frame[b, f, r] * sin(angle[r2, r]))
grad:
  wrt: [x, window]
