"""What a kernel computes with: vectors, their loads and stores, and accumulators."""
