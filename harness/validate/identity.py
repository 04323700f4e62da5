"""Who the devices of a target are, as far as they can be asked."""

from hilt.targets.engine_kinds import KINDS, Connections
from hilt.targets.errors import DeviceError
from hilt.targets.ethosu.payload import npu_of
from hilt.targets.ethosu.vela.settings import VelaSettings
from hilt.targets.lab.pool.health import prepare_check
from hilt.targets.lab.pool.waiting import first_free
from hilt.targets.registry import TargetSpec


def identify(member: TargetSpec) -> dict[str, str]:
    """A GPU names itself only in a run, so the report takes that from the outcomes."""
    kind = KINDS[member.engine]
    facts = {
        "name": member.device or member.name,
        "engine": member.name,
        "description": kind.describe(member),
    }
    if isinstance(settings := kind.layout(member), VelaSettings):
        facts |= {"system_config": settings.system_config, "memory_mode": settings.memory_mode}
        try:
            facts |= _ask_firmware(member)
        except DeviceError as error:
            facts["problem"] = str(error)
    return facts


def _ask_firmware(member: TargetSpec) -> dict[str, str]:
    connections: Connections = {}
    engine = KINDS[member.engine].open(member, connections)
    try:
        for connection in connections.values():
            prepare_check(engine)  # builds the firmware before the device is taken from others
            with first_free([(member.device or member.name, member.entry)], "hilt validate"):
                try:
                    identity = connection.monitor().identity
                finally:
                    connection.close()
            assert identity is not None, "a device's connect() greets it"
            npu = npu_of(identity.npu_config) if identity.npu_config else None
            return {
                "npu": npu.name if npu else "unknown",
                "npu_id": f"{identity.npu_id:#010x}",
                "npu_config": f"{identity.npu_config:#010x}",
                "firmware": identity.build,
            }
        return {}
    finally:
        engine.close()
