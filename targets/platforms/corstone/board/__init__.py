"""MPS3 and MPS4 boards."""
