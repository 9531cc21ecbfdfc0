"""What the kernels and plans of both devices are made with."""
