"""Test files that the benchmark copies to an empty folder and times under pytest."""
