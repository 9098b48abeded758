"""A rule proposes, one function commits and records, and a worklist driver runs them."""
