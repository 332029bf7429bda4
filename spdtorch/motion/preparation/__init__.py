"""Surveying a data set and planning its frames. NumPy only, so that worker processes start fast."""
