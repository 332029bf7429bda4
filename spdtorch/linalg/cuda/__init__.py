"""Triton kernels for small matrices on a GPU, and the trial that each must pass before it is used."""
