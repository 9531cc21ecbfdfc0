# Copies of built-in and gallery specs as 0.1.0 shipped them. Never edit this file.
op: conv{rank}d
ranks: [1, 2, 3]
doc: |
  Cross-correlate a batch of images with a bank of filters.

  Filters are `[K, C / groups, *R]`, or `[*R, C / groups, K]` when channels come last.
dtypes:
  T: [float16, bfloat16, float32, float64]
inputs:
  x: T[N, (G, C), *I]
  w: T[(G, K), C, *R]
  bias: T[(G, K)] = 0
attrs:
  stride: ints = 1
  padding: padding = "valid"
  dilation: ints = 1
  input_dilation: ints = 1
  groups: int = 1
shapes: |
  assert stride >= 1 and dilation >= 1 and input_dilation >= 1, "strides and dilations start at 1"
  assert groups >= 1, "there is at least one group"
  assert R >= 1, "a filter has at least one element on each axis"
  G = groups
  spread = maximum((I - 1) * input_dilation + 1, 0)
  low, high = pads(padding, spread, R, stride, dilation)
  room = spread + low + high - dilation * (R - 1) - 1
  assert room + stride >= 0, "the filter is larger than the padded input"
  O = room // stride + 1
outputs:
  y: T[N, (G, K), *O]
layouts:
  NCHW, NCW, NCDHW: {}
  NHWC, NWC, NDHWC:
    x: N, I, (G, C)
    w: R, C, (G, K)
    y: N, O, (G, K)
math: |
  y[n, g, k, o] = bias[g, k] + sum(
      x[n, g, c, (o * stride + r * dilation - low) / input_dilation] * w[g, k, c, r])
grad:
  wrt: [x, w, bias]
examples:
  - inputs: {x: [[[1, 2, 3, 4, 5, 6]]], w: [[[1, 10, 20]]]}
    attrs: {stride: 2, padding: same}
    outputs: {y: [[[81, 143, 65]]]}
  - inputs: {x: [[[1, 2, 3, 4, 5]]], w: [[[1, 10]]]}
    attrs: {input_dilation: 2, padding: [[-1, 1]]}
    outputs: {y: [[[20, 2, 30, 3, 40, 4, 50, 5]]]}
  - inputs: {x: [[[[1, 2, 3], [4, 5, 6]]]], w: [[[[1, 0], [0, 2]]]], bias: [0.5]}
    outputs: {y: [[[[11.5, 14.5]]]]}
  - inputs: {x: [[[[1, 10], [2, 20]]]], w: [[[[1, 2]], [[3, 4]]]]}
    attrs: {groups: 2, layout: NHWC}
    outputs: {y: [[[[7, 100]]]]}
  - inputs: {x: [[[[[1]], [[2]], [[3]]]]], w: [[[[[1]], [[10]]]]]}
    attrs: {dilation: 2}
    outputs: {y: [[[[[31]]]]]}
---
op: fused_batch_norm
doc: |
  Batch normalisation with running statistics, a side input and an activation.

  `momentum` weights the batch. Only `new_variance` has Bessel's correction. `saved_mean` and
  `saved_inv_std` are what `y` used. Inference and an empty batch leave the running statistics as they were.
dtypes:
  T: [float16, bfloat16, float32, float64]
  U: wide(T)
inputs:
  x: T[N, C, *S]
  scale: U[C]
  offset: U[C]
  running_mean: U[C]
  running_variance: U[C]
  side_input: T[N, C, *S] = 0
attrs:
  training: bool = true
  momentum: float = 0.1
  epsilon: float = 1e-5
  activation: choice[none, relu] = "none"
shapes: |
  count = N * size(S)
  learns = training and count > 0
  bessel = count / maximum(count - 1, 1)
outputs:
  y: T[N, C, *S]
  new_mean: U[C]
  new_variance: U[C]
  saved_mean: U[C]
  saved_inv_std: U[C]
layouts:
  NCHW, NCW, NCDHW: {}
  NHWC, NWC, NDHWC:
    x: N, S, C
    side_input: N, S, C
    y: N, S, C
math: |
  _, batch_mean, batch_variance = batch_norm_training(x, scale, offset)
  saved_mean[c] = batch_mean[c] if training else running_mean[c]
  used_variance[c] = batch_variance[c] if training else running_variance[c]
  saved_inv_std[c] = rsqrt(used_variance[c] + epsilon)
  normal = batch_norm_inference(x, scale, offset, saved_mean, used_variance, epsilon=epsilon)
  z[n, c, s] = normal[n, c, s] + side_input[n, c, s]
  y[n, c, s] = relu(z[n, c, s]) if activation == "relu" else z[n, c, s]
  new_mean[c] = (1 - momentum) * running_mean[c] + momentum * saved_mean[c] if learns else running_mean[c]
  new_variance[c] = (
      (1 - momentum) * running_variance[c] + momentum * bessel * used_variance[c] if learns
      else running_variance[c])
grad:
  wrt: [x, scale, offset, side_input]
  saved: [saved_mean, saved_inv_std]
examples:
  - inputs: {x: [[[1, 2, 3, 6]]], scale: [2], offset: [1], running_mean: [0], running_variance: [1]}
    attrs: {epsilon: 1e-3}
    outputs:
      y: [[[-1.137784558, -0.06889227906, 1, 4.206676837]]]
      new_mean: [0.3]
      new_variance: [1.366666667]
      saved_mean: [3]
      saved_inv_std: [0.5344461395]
  - inputs:
      x: [[[1], [5]]]
      scale: [1]
      offset: [0]
      running_mean: [3]
      running_variance: [4]
      side_input: [[[0.5], [1]]]
    attrs: {training: false, epsilon: 0, activation: relu, layout: NHWC}
    outputs: {y: [[[0], [2]]], new_mean: [3], new_variance: [4], saved_mean: [3], saved_inv_std: [0.5]}
  - inputs: {x: [[7]], scale: [2], offset: [5], running_mean: [0], running_variance: [1]}
    attrs: {epsilon: 0.25, momentum: 0.5}
    outputs: {y: [[5]], new_mean: [3.5], new_variance: [0.5], saved_mean: [7], saved_inv_std: [2]}
cases:
  - shapes: {x: [0, 5, 9], scale: [5], offset: [5], running_mean: [5], running_variance: [5]}
---
op: avg_pool{rank}d
ranks: [1, 2, 3]
doc: |
  The mean of each window.

  Padding counts, as zeros, only with `count_include_pad`. The overhang of `ceil_mode` never counts.
dtypes:
  T: [float16, bfloat16, float32, float64]
inputs:
  x: T[N, C, *I]
attrs:
  window: ints
  stride: ints = window
  padding: padding = "valid"
  dilation: ints = 1
  ceil_mode: bool = false
  count_include_pad: bool = false
shapes: |
  assert window >= 1 and stride >= 1 and dilation >= 1, "windows, strides and dilations start at 1"
  R = window
  low, high = pads(padding, I, R, stride, dilation)
  room = I + low + high - dilation * (R - 1) - 1
  steps = (room + stride - 1) // stride if ceil_mode else room // stride
  windows = steps if ceil_mode and steps * stride >= I + low else steps + 1
  assert windows >= 0, "the window is larger than the padded input"
  O = windows
  assert high >= 0 or (O - 1) * stride <= room, "ceil_mode cannot overhang a cropped end"
  # The positions that count.
  start = -low if count_include_pad else 0
  stop = I + high if count_include_pad else I
outputs:
  y: T[N, C, *O]
layouts:
  NCHW, NCW, NCDHW: {}
  NHWC, NWC, NDHWC:
    x: N, I, C
    y: N, O, C
math: |
  count[o] = sum(1.0, where=start <= o * stride + r * dilation - low < stop)
  y[n, c, o] = sum(x[n, c, o * stride + r * dilation - low]) / count[o]
grad:
  wrt: [x]
examples:
  - inputs: {x: [[[1, 2, 3, 4, 5]]]}
    attrs: {window: 2, ceil_mode: true, count_include_pad: true}
    outputs: {y: [[[1.5, 3.5, 5]]]}
  - inputs: {x: [[[[4, 8], [12, 16]]]]}
    attrs: {window: 2, stride: 1, padding: same}
    outputs: {y: [[[[10, 12], [14, 16]]]]}
  - inputs: {x: [[[[4, 8], [12, 16]]]]}
    attrs: {window: 2, stride: 1, padding: same, count_include_pad: true}
    outputs: {y: [[[[10, 6], [7, 4]]]]}
  - inputs: {x: [[[[[1, 10], [2, 20]]], [[[3, 30], [6, 60]]]]]}
    attrs: {window: [2, 1, 2], layout: NDHWC}
    outputs: {y: [[[[[3, 30]]]]]}
---
op: max_pool{rank}d_with_argmax
ranks: [1, 2, 3]
doc: |
  The greatest element of each window, and its row-major position in the window.

  Padding takes no part. NaN wins, and at a tie the first element does.
dtypes:
  T: [float16, bfloat16, float32, float64, int8, uint8]
inputs:
  x: T[N, C, *I]
attrs:
  window: ints
  stride: ints = window
  padding: padding = "valid"
  dilation: ints = 1
  ceil_mode: bool = false
shapes: |
  assert window >= 1 and stride >= 1 and dilation >= 1, "windows, strides and dilations start at 1"
  R = window
  low, high = pads(padding, I, R, stride, dilation)
  room = I + low + high - dilation * (R - 1) - 1
  # ceil_mode adds a window that overhangs the end, unless it would start after the input.
  steps = (room + stride - 1) // stride if ceil_mode else room // stride
  windows = steps if ceil_mode and steps * stride >= I + low else steps + 1
  assert windows >= 0, "the window is larger than the padded input"
  O = windows
  assert high >= 0 or (O - 1) * stride <= room, "ceil_mode cannot overhang a cropped end"
outputs:
  y: T[N, C, *O]
  argmax: int32[N, C, *O]
layouts:
  NCHW, NCW, NCDHW: {}
  NHWC, NWC, NDHWC:
    x: N, I, C
    y: N, O, C
    argmax: N, O, C
math: |
  y[n, c, o] = max(x[n, c, o * stride + r * dilation - low])
  argmax[n, c, o] = argmax(x[n, c, o * stride + r * dilation - low])
grad:
  wrt: [x]
  saved: [argmax]
examples:
  - inputs: {x: [[[nan, 1, 1, nan, -3, -2, -inf, -inf]]]}
    attrs: {window: 2}
    outputs: {y: [[[nan, nan, -2, -inf]]], argmax: [[[0, 1, 1, 0]]]}
  - inputs: {x: [[[[1, 5, 2], [5, 0, 7]]]]}
    attrs: {window: 2, stride: 1}
    outputs: {y: [[[[5, 7]]]], argmax: [[[[1, 3]]]]}
  - inputs: {x: [[[[[1, 2]], [[4, 3]]]]]}
    attrs: {window: [2, 1, 2]}
    outputs: {y: [[[[[4]]]]], argmax: [[[[[2]]]]]}
---
op: to_blocked
doc: Split the channels into blocks whose lanes come last. The spare lanes of the last block are zero.
dtypes:
  T: [float16, bfloat16, float32, float64]
inputs:
  x: T[N, C, *S]
attrs:
  block: int = 16
shapes: |
  assert block >= 1, "a block has at least one lane"
  L = block
  B = (C + L - 1) // L
outputs:
  y: T[N, B, *S, L]
math: |
  y[n, b, s, l] = fill(x[n, b * L + l, s], 0)
examples:
  - inputs: {x: [[[1, 2], [3, 4], [5, 6]]]}
    attrs: {block: 2}
    outputs: {y: [[[[1, 3], [2, 4]], [[5, 0], [6, 0]]]]}
---
op: assign_add
doc: Add `value` to `ref` in place. Integers wrap.
dtypes:
  T: [float16, bfloat16, float32, float64, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
      complex64, complex128]
inputs:
  ref: T[*S]
  value: T[*S]
updates: [ref]
math: |
  ref[s] += value[s]
examples:
  - inputs: {ref: [1, 2], value: [0.5, -4]}
    outputs: {ref: [1.5, -2]}
  - inputs: {ref: [127, 1], value: [1, 1]}
    dtypes: {T: int8}
    outputs: {ref: [-128, 2]}
  - inputs: {ref: [1+2j], value: [3-1j]}
    dtypes: {T: complex64}
    outputs: {ref: [4+1j]}
---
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
