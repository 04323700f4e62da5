"""The image that hilt would flash, for a stand-in that starts out flashed. The stand-in sees only bytes."""

from hilt.targets.monitor.firmware.build import build_firmware
from hilt.targets.platforms.corstone.board import images


def flashed_image(board):
    """`board` is "MPS3" or "MPS4"."""
    return build_firmware(getattr(images, board).system).bin.read_bytes()
