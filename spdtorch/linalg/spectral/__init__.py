"""A function of a matrix: its routing, refinement and derivatives."""
