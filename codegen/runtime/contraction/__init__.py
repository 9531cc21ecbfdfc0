"""How a contraction is stated, whichever device then plans it."""
