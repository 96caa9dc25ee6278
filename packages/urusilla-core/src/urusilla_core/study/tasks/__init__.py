"""From task files and built-in families to tasks."""
