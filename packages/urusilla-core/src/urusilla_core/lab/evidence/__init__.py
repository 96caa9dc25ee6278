"""Checking runs, and carrying them to and from other tools as versioned files."""
