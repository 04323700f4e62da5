"""Readers of the model formats that users bring."""
