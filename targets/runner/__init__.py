"""The user's own firmware, which boots once for each inference and runs a whole file."""
