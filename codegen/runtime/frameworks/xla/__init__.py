"""JAX's side of a call. It is imported when a call first meets one of its arrays."""
