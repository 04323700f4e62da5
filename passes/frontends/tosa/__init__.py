"""TOSA files."""
