"""Answer contracts, reading and comparing answers, and whether the arms are fair."""
