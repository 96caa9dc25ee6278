"""An app's own model calls: recording, reading, auditing and rewriting them."""
