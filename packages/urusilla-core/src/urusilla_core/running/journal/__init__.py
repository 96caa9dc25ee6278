"""A run's only source of truth: an append-only, hash-chained record of every call."""
