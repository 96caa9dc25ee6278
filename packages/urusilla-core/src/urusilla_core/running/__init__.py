"""The only layer that calls a model."""
