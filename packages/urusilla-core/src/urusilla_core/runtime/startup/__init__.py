"""A folder that the `record` command puts on a program's PYTHONPATH."""
