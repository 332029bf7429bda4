"""From recordings to one person's usable frames. NumPy only, so that worker processes start fast."""
