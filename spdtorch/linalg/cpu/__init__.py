"""CPU kernels in Numba. `numba_backend` runs them on tensors, and `build` compiles and caches them."""
