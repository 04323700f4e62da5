"""Who the devices of a target are, as far as they can be asked."""

from contextlib import closing
from dataclasses import replace

from hilt.targets.errors import DeviceError
from hilt.targets.ethosu.keys import EthosUEntry, ModelEntry
from hilt.targets.lab.pool.health import prepare_check
from hilt.targets.lab.pool.loans import Borrower
from hilt.targets.lab.pool.waiting import first_free
from hilt.targets.monitor.engine import FirmwareEngine
from hilt.targets.registry import TargetSpec

_ABOUT = ("lab", "board_serial", "fpga_image")


def identify(member: TargetSpec, borrower: Borrower | None = None) -> dict[str, str]:
    """A GPU names itself only in a run, so the report takes that from the outcomes."""
    description = member.description.removeprefix(f"{member.device}: ")
    facts = {"name": member.label, "engine": member.name, "description": description}
    if entry := member.entry:
        facts |= {key: entry.redactor(value) for key in _ABOUT if (value := getattr(entry, key, None))}
    with closing(member.create()) as engine:
        facts |= {key: str(value) for key, value in engine.settings.items()}
        try:
            if isinstance(engine, FirmwareEngine):
                prepare_check(engine)  # builds the firmware before the device is taken from others
                with first_free([(member.label, member.entry)], "hilt validate", borrower), closing(engine):
                    facts |= engine.identify()
        except DeviceError as error:
            facts["problem"] = str(error)
    return facts


def model_of(member: TargetSpec) -> TargetSpec | None:
    """hilt's Ethos-U model with the settings of this device, unless it is that or has none."""
    if member.engine == "model" or "model" not in member.platform.engines:
        return None
    keys = {key: getattr(member.entry, key) for key in EthosUEntry.model_fields} if member.entry else {}
    entry = ModelEntry.model_validate(keys | {"platform": member.platform.name, "engine": "model"})
    return replace(member, engine="model", device="", entry=entry)
