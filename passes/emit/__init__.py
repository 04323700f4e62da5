"""From the last graph to what an engine takes."""
