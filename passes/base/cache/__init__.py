"""Lowered programs, compiled streams and reference outputs on disk, named by all that they follow from."""
