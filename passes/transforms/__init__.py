"""The passes, one to a file or folder. `pipeline.py` has their order."""
