"""An app's logs: reading, auditing and comparing them."""
