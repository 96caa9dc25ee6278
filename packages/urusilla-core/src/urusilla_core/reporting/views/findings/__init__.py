"""A result in plain words, for the terminal, the page, the board and the Lab's records."""
