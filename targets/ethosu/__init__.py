"""Arm Ethos-U NPUs: the Vela compiler and what runs its output."""
