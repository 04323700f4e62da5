"""The project's own source tree."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = ("fixtures", "harness", "passes", "targets")
"""The folders that install as `hilt.<folder>`."""
