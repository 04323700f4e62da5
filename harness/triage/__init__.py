"""From a mismatch to its cause. The plugin loads this file; the work is in the modules beside it."""

DEFAULT_SECONDS = 60.0
