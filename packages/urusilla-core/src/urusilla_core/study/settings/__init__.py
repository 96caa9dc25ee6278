"""study.toml: what it may say, how it is read, and how a new one is written."""
