"""`hilt evaluate`."""

import argparse

from .status import Exit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(arguments: argparse.Namespace) -> Exit:
    raise NotImplementedError
