"""Checks that are described by files: `*.hilt.toml`, and the arguments of `hilt check`."""
