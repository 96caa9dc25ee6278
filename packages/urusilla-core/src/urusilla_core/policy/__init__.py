"""What to change in a request before it is sent: one file for each transform."""
