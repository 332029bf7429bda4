"""Perception studies: building one, and scoring its responses."""
