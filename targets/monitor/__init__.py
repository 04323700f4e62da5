"""The resident firmware, the link to it, and the engine that drives it."""
