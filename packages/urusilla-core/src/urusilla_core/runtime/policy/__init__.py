"""What to change in a request before it is sent."""
