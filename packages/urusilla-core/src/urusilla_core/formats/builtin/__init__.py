"""One file a format. A new one also needs a line in formats/registry.py."""
