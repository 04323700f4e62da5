"""Figures that later runs are held to. The plugin loads this package, so it imports nothing heavy."""
