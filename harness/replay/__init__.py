"""Replay bundles: one zip per failure, which runs again without the model's framework or the test."""
