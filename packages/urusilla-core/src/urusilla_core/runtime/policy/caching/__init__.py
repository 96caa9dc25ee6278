"""Claude's cache marks: where they may stand, and where they have been seen to pay."""
