"""Pure functions from a plan and its journal to the ledger, the statistics and the result."""
