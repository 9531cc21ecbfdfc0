"""From a kernel to machine code in this process, by way of Numba and the disk cache."""
