"""The type in which a model gets the clips."""
