"""What a float runtime raises, so that the host learns whom to blame."""


class Failure(Exception):
    """`blame` is "device", "model" or "input"."""

    def __init__(self, blame: str, message: str) -> None:
        super().__init__(message)
        self.blame = blame
