"""Finding and mending gaps and glitches."""
