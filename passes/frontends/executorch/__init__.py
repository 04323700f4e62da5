"""ExecuTorch's programs, read without ExecuTorch."""
