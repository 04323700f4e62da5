"""TOSA 1.0 emission."""
