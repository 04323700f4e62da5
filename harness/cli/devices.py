"""`hilt devices`: who holds each device of the lab, and whether it works."""

from dataclasses import replace

from hilt.passes.base.errors import HiltError
from hilt.targets.lab.entries import SharedEntry
from hilt.targets.lab.file import Lab
from hilt.targets.lab.pool.health import check_health, prepare_check
from hilt.targets.lab.pool.lease import Queue
from hilt.targets.lab.pool.waiting import AllBusy, first_free
from hilt.targets.platforms.corstone.keys import BoardEntry
from hilt.targets.registry import TargetSpec, resolve


def list_devices(lab: Lab) -> bool:
    """Print them, and say whether all that could be checked are healthy."""
    healthy = not lab.unusable
    for name, (platform, why) in lab.unusable.items():
        print(f"{name} ({platform})\n  health: FAILED: {why}")
    for name in lab.devices:
        spec = resolve(name, lab)
        print(f"{name} ({spec.name})", flush=True)
        if isinstance(spec.entry, SharedEntry) and spec.entry.acquire:
            print("  holder: ask the system that lends it")
            print(f"  health: not checked; `hilt doctor --target {name}` borrows it", flush=True)
            continue
        try:
            health = _health(spec) if _show_holder(spec) else "not checked while it is held"
        except AllBusy:
            health = "not checked: it has just been leased"
        except HiltError as error:
            healthy, health = False, f"FAILED: {_explanation(spec, error)}"
        print(f"  health: {health}", flush=True)
    return healthy


def _show_holder(spec: TargetSpec) -> bool:
    """Whether it is free."""
    if not isinstance(spec.entry, SharedEntry):
        print("  holder: none; each worker starts its own")
        return True
    queue = Queue(spec.device, spec.entry)
    users = queue.users()
    print(f"  holder: {users[0] if users else 'none'}")
    for user in users[1:]:
        print(f"  waiting: {user}")
    for reason in queue.quarantines().values():
        print(f"  quarantined by a run: {reason}")
    return not users


def _health(spec: TargetSpec) -> str:
    if isinstance(spec.entry, SharedEntry):
        spec = replace(spec, entry=spec.entry.without_remedies().model_copy(update={"lease_timeout": 0}))
    spec.require_tools()
    engine = spec.create()
    try:
        prepare_check(engine)
        with first_free([(spec.device, spec.entry)], "hilt devices"):
            try:
                check_health(engine)
            finally:
                engine.release()
    finally:
        engine.close()
    return "ok"


def _explanation(spec: TargetSpec, error: HiltError) -> str:
    lines = str(error).splitlines()
    if isinstance(spec.entry, BoardEntry):  # without the advice to add the remedies that were held back
        lines = [line for line in lines if not line.startswith("With `")]
    return "\n    ".join(line.strip() for line in lines)
