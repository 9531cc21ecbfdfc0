# The gallery's signals.yaml as 0.2.0 shipped it. Never edit this file.
op: causal_filter
doc: Filter each channel by its own taps, of which the first weights the present sample.
dtypes:
  T: [float32, float64]
inputs:
  x: T[N, C, L]
  taps: T[C, R]
outputs:
  y: T[N, C, L]
math: |
  y[n, c, l] = sum(taps[c, r] * x[n, c, l - r])
grad:
  wrt: [x, taps]
examples:
  - inputs: {x: [[[1, 2, 3]]], taps: [[1, 10]]}
    outputs: {y: [[[1, 12, 23]]]}
---
op: autocorrelation
doc: The mean product of each signal with itself, at lags from 0 up to `lags`.
dtypes:
  T: [float32, float64]
inputs:
  x: T[*B, L]
attrs:
  lags: int = L
shapes: |
  assert 0 <= lags <= L
  K = lags
outputs:
  y: T[*B, K]
math: |
  y[b, k] = mean(x[b, l] * x[b, l + k])
grad:
  wrt: [x]
examples:
  - inputs: {x: [1, 2, 4]}
    outputs: {y: [7, 5, 4]}
---
op: spectrogram
doc: The power at each frequency of overlapping frames, by a direct Fourier transform.
dtypes:
  T: [float32, float64]
inputs:
  x: T[*B, L]
  window: T[R]
attrs:
  hop: int = 1
shapes: |
  assert hop >= 1 and 1 <= R <= L
  F = (L - R) // hop + 1
  K = R // 2 + 1
outputs:
  power: T[*B, F, K]
math: |
  angle[k, r] = 2 * pi * (k * r % R) / R
  cosines[k, r] = window[r] * cos(angle[k, r])
  sines[k, r] = window[r] * sin(angle[k, r])
  real[b, f, k] = sum(x[b, f * hop + r] * cosines[k, r])
  imaginary[b, f, k] = sum(x[b, f * hop + r] * sines[k, r])
  power[b, f, k] = real[b, f, k] ** 2 + imaginary[b, f, k] ** 2
grad:
  wrt: [x, window]
examples:
  - inputs: {x: [3, 1, 2, 2], window: [1, 1]}
    attrs: {hop: 2}
    outputs: {power: [[16, 4], [16, 0]]}
