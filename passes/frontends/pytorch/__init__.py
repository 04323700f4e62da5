"""The PyTorch frontend. Only this package imports torch."""
