"""Brings a board's stand-in back."""


def plug_in(board):
    """After `switch_off`. It boots what its drive holds."""
    board.uart.plug()
    board.mcc.plug()
    (board.folder / "power").touch()
