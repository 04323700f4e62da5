"""A run's results as report.json and index.html. The plugin loads these files: no heavy imports."""
