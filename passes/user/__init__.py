"""The user's own passes: where they run, and what is held against them."""
