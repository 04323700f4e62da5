"""QEMU, with hilt's model in the NPU's place."""
