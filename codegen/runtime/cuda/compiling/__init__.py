"""From a kernel to a GPU's machine code, by way of numba-cuda and the disk cache."""
