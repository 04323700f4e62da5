"""The lab keys of a device that runs the firmware."""

from typing import Annotated

from pydantic import Field

from ..ethosu.keys import EthosUEntry


class FirmwareEntry(EthosUEntry):
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 600.0
    """Seconds that one inference may take on the NPU."""
