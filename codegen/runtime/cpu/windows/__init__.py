"""Sums, extrema and searches over sliding windows, and their transposes: pooling and its gradients.

An array is planes of one or more windowed axes, perhaps with channels last. A window is taken one axis at a
time, so a block that fits the first cache level goes through one *pass* for each axis. The kernels are
emitted for a job's own rank, windows and strides, and every op of that form shares them.
"""
