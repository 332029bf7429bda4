"""Means and medians, with their solver and their derivatives."""
