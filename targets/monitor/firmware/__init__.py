"""The monitor that runs on the device, as C sources, and its build."""
