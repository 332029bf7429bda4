"""Batched operations on symmetric positive definite (SPD) matrices."""

__version__ = "0.1.0"
