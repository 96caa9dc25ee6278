"""Task files as rows, before any column has been given a meaning."""
