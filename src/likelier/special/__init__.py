"""Special functions, and logarithms that do not underflow, as expressions."""
