"""Arm's Fixed Virtual Platforms."""
