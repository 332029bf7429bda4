"""CPU kernels in Numba. ``loading`` decides when they are worth having, and ``calls`` runs them on tensors."""
