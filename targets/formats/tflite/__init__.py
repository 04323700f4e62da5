"""Quantized TFLite models, before and after Vela."""
