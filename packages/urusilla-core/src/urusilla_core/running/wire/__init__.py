"""Watches what a provider's SDK sends and receives."""
