"""Corstone-300 and Corstone-320: the firmware, the link to it, and the devices that run it."""
