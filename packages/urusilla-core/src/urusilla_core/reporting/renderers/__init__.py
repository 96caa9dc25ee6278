"""Draws blocks, for a terminal or a page. A renderer knows nothing of studies or audits."""
