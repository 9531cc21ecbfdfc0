"""Sums, extrema and searches over sliding windows, and their transposes: pooling and its gradients.

An array is planes of one or more windowed axes, perhaps with channels last. A block that fits the first cache
level goes through one *pass* or several, each of which takes some of the axes. The kernels are emitted for a
job's own rank, windows and strides, and every op of that form shares them.
"""
