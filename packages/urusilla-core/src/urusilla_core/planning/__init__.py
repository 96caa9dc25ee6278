"""Preflight: what a study would send and cost, worked out offline."""
