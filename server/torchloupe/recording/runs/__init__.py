"""Keeping a few numbers about each layer at each step, so that runs can be compared."""
