"""What all of hilt stands on: errors, programs and capabilities, the worker process, the cache and files."""
