"""From the caller's arrays to launches, on a real GPU or on the simulator."""
