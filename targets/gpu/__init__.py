"""GPU engines."""
