"""The text files on a board's configuration drive, and the image list that makes it boot the firmware."""

from dataclasses import dataclass

from hilt.targets.monitor.system import System

from ..systems import CORSTONE_300, CORSTONE_320_MPS4

BINARY = "hilt.bin"
"""Its name in the drive's SOFTWARE folder: 8.3, like every name in Arm's examples."""


@dataclass(frozen=True)
class Board:
    name: str
    part: str
    """Arm's part number. With a revision letter, it names the board's folder under MB."""

    system: System
    placement: tuple[str, ...]
    """The lines that load an image at `system.code`. The MCC's addresses need not be the CPU's."""


MPS3 = Board("MPS3", "HBI0309", CORSTONE_300, ("IMAGE0ADDRESS: 0x00000000", "IMAGE0UPDATE: AUTO"))
MPS4 = Board(
    "MPS4",
    "HBI0376",
    CORSTONE_320_MPS4,
    ("IMAGE0PORT: 2", "IMAGE0ADDRESS: 0x00_1100_0000", "IMAGE0UPDATE: RAM"),
)


def image_list(board: Board) -> bytes:
    lines = [
        f"TITLE: Arm {board.name} FPGA prototyping board Images Configuration File",
        "",
        "; Written by hilt, format 1. The lists that it replaced are images.001 and so on.",
        "",
        "[IMAGES]",
        "TOTALIMAGES: 1",
        "",
        *board.placement,
        f"IMAGE0FILE: \\SOFTWARE\\{BINARY}",
    ]
    return "".join(f"{line}\r\n" for line in lines).encode("ascii")


def settings(content: bytes) -> list[tuple[str, str]]:
    """A file's `KEY: value` lines, in upper case: the drive's names know no case."""
    lines = content.decode("utf-8-sig", "replace").upper().splitlines()
    parts = (line.partition(";")[0].partition(":") for line in lines)
    return [(key.strip(), value.strip()) for key, colon, value in parts if colon]
