"""Model in, program out: frontends, graph passes, quantization and TOSA emission."""
