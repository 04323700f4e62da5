"""Arm's compiler for the Ethos-U, and the work-arounds for its faults."""
