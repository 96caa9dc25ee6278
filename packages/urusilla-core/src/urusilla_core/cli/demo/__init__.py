"""The demo: a real small model on loopback. It needs the `demo` extra."""
