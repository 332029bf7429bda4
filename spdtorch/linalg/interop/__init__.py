"""Working under autograd, vmap, compile and export, and on NumPy arrays."""
