"""The engine that runs each program on whichever of a target's devices is free and healthy."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace

from hilt.passes.program import Array, Program

from ..engine import Engine, Execution
from ..engine_kinds import KINDS, Connections
from ..errors import DeviceError, ProgramFault
from ..lab_entries import DEFAULT_RETRIES, SharedEntry
from ..registry import TargetSpec
from .lease import Queue, Ticket
from .roster import Incident, Roster
from .waiting import Unreachable, first_free

STRIKES = 3
_PAUSE_S = 0.5
"""Before a device is tried again, times the number of retries so far."""


@dataclass(frozen=True)
class _Member:
    spec: TargetSpec
    engine: Engine

    @property
    def label(self) -> str:
        return self.spec.device or self.spec.name

    @property
    def queue(self) -> Queue | None:
        return Queue(self.label, self.spec.entry) if isinstance(self.spec.entry, SharedEntry) else None

    @property
    def layout(self) -> object:
        """Members with the same one get the same compiled program."""
        return KINDS[self.spec.engine].layout(self.spec)


@dataclass
class _Attempts:
    """At one run of a program."""

    retries: int = 0
    failed: set[str] = field(default_factory=set)
    struck: set[str] = field(default_factory=set)


class _Fault(Exception):
    def __init__(self, member: _Member, error: DeviceError, *, in_program: bool) -> None:
        self.member, self.error, self.in_program = member, error, in_program


class PoolEngine(Engine):
    def __init__(self, spec: TargetSpec, connections: Connections | None, roster: Roster | None) -> None:
        self._spec, self._roster, self._owns_roster = spec, roster or Roster(), roster is None
        members = [_Member(each, KINDS[each.engine].open(each, connections)) for each in spec.members]
        self._members = {member.label: member for member in members}
        self.capabilities = members[0].engine.capabilities
        self._keepers: dict[bytes, _Member] = {}
        """For each program with state, the member that has its latest."""

        self._last: _Member | None = None
        self._only: _Member | None = None
        self._name_after(spec)

    def prepare(self, program: Program) -> None:
        for member in {member.layout: member for member in self._healthy(program)}.values():
            with suppress(DeviceError):  # `run` meets it again, and knows what to do
                member.engine.prepare(program)

    def run(self, program: Program, inputs: Sequence[Array]) -> Execution:
        self._name_after(self._spec)
        self.prepare(program)
        attempts = _Attempts()
        while True:
            try:
                if execution := self._attempt(program, inputs, attempts):
                    return execution
            except _Fault as fault:
                if not self._may_go_on(fault, program, attempts):
                    raise fault.error from fault.error.__cause__

    @contextmanager
    def staying(self) -> Iterator[None]:
        self._only = self._last
        try:
            yield
        finally:
            self._only = None

    def witness(self) -> Engine | None:
        return self._last.engine.witness() if self._last else None

    def take_log(self) -> str:
        logs = {label: member.engine.take_log() for label, member in self._members.items()}
        if len(logs) == 1:
            return "".join(logs.values())
        return "".join(f"{label}: {line}\n" for label, log in logs.items() for line in log.splitlines())

    def close(self) -> None:
        self._keepers.clear()
        with ExitStack() as stack:
            if self._owns_roster:
                stack.callback(self._roster.close)
            for member in self._members.values():
                stack.callback(member.engine.close)

    def _name_after(self, spec: TargetSpec) -> None:
        """The member that runs, or the whole pool until one is chosen."""
        self.name, self.description = spec.name, spec.description

    def _healthy(self, program: Program) -> list[_Member]:
        """In the order of preference. Raises if there is none."""
        roster, members = self._roster, [self._only] if self._only else list(self._members.values())
        if keeper := self._keepers.get(program.data):
            members = [member for member in members if member.layout == keeper.layout]
        healthy = [member for member in members if member.label not in roster.quarantined]
        if not healthy:
            reasons = (
                Incident("quarantined", each.label, roster.quarantined[each.label]) for each in members
            )
            which = (
                " that can take over this model's state"
                if keeper and len(members) < len(self._members)
                else ""
            )
            raise DeviceError(
                "\n  ".join([f"{self._spec.given} has no healthy device left{which}", *map(str, reasons)])
            )
        if healthy[0].queue:  # Either all are leased or none is.
            first = roster.seat % len(healthy)
            healthy = healthy[first:] + healthy[:first]
            healthy.sort(key=lambda member: member.label != roster.last_used)  # it may still hold the weights
        # A suspect goes first, so that it is soon cleared or quarantined.
        return sorted(healthy, key=lambda member: not roster.strikes[member.label])

    def _attempt(self, program: Program, inputs: Sequence[Array], attempts: _Attempts) -> Execution | None:
        """None if the device turns out to be quarantined by another worker."""
        members = self._healthy(program)
        members = [member for member in members if member.label not in attempts.failed] or members
        devices = [(member.label, member.spec.entry) for member in members]
        try:
            with first_free(devices, self._roster.purpose) as (label, ticket):
                member = self._members[label]
                try:
                    if self._is_given_up(member):
                        return None
                    self._name_after(member.spec)
                    if self._roster.strikes[label] and (error := self._examine(member, attempts)):
                        raise _Fault(member, error, in_program=False)
                    return self._run_on(member, ticket, program, inputs, attempts)
                finally:
                    if ticket:
                        member.engine.release()
        except Unreachable as error:
            member = self._members[error.device]
            self._strike(member, error, attempts, can_tell=False)
            raise _Fault(member, DeviceError(str(error)), in_program=False) from error

    def _run_on(
        self,
        member: _Member,
        ticket: Ticket | None,
        program: Program,
        inputs: Sequence[Array],
        attempts: _Attempts,
    ) -> Execution:
        keeper = self._keepers.get(program.data)
        state = keeper.engine.state_of(program) if keeper else {}
        member.engine.set_state(program, state)
        try:
            execution = member.engine.run(program, inputs)
            if ticket:
                ticket.confirm()
        except DeviceError as error:
            member.engine.set_state(program, state)
            is_healthy = (not ticket or ticket.is_held()) and not self._examine(member, attempts)
            if is_healthy and isinstance(error, ProgramFault) and len(self._healthy(program)) > 1:
                self._require_no_repeat(member, program, inputs)
            raise _Fault(member, error, in_program=True) from error
        if member.engine.state_of(program):
            self._keepers[program.data] = member
        self._roster.last_used, self._last = member.label, member
        self.runs_npu_model = member.engine.runs_npu_model
        if execution.device and len(self._members) > 1:
            return replace(execution, device=f"{member.label}: {execution.device}")
        return replace(execution, device=execution.device or member.spec.device)

    def _require_no_repeat(self, member: _Member, program: Program, inputs: Sequence[Array]) -> None:
        """Another device may take over after a glitch, but must not hide a fault that the program causes."""
        state = member.engine.state_of(program)
        try:
            member.engine.run(program, inputs)
        except ProgramFault as error:
            raise DeviceError(
                f"{error}\n  This program failed twice on {member.label}, which passed its health check in "
                "between, so no other device takes over. To tell the program from the device, run it on "
                "another one by name."
            ) from error
        except DeviceError:
            pass  # which says nothing about the program
        finally:
            member.engine.set_state(program, state)

    def _may_go_on(self, fault: _Fault, program: Program, attempts: _Attempts) -> bool:
        member, roster = fault.member, self._roster
        attempts.failed.add(member.label)
        healthy = {each.label for each in self._healthy(program)}
        if healthy - attempts.failed and not fault.in_program:
            return True
        if attempts.retries >= (member.spec.entry.retries if member.spec.entry else DEFAULT_RETRIES):
            return False
        attempts.retries += 1
        roster.report(Incident("retried", member.label, str(fault.error)))
        if healthy <= attempts.failed:
            time.sleep(_PAUSE_S * attempts.retries)
        return True

    def _is_given_up(self, member: _Member) -> bool:
        try:
            reason = queue.quarantines().get(self._roster.run) if (queue := member.queue) else None
        except DeviceError as error:
            raise Unreachable(member.label, error) from error
        if reason is not None:
            self._roster.quarantined[member.label] = reason
        return reason is not None

    def _examine(self, member: _Member, attempts: _Attempts) -> DeviceError | None:
        """Reset the device, and say what is wrong with it then."""
        from .health import check_health

        try:
            member.engine.release()
            check_health(member.engine)
        except DeviceError as error:
            self._strike(member, error, attempts, can_tell=True)
            return error
        del self._roster.strikes[member.label]
        return None

    def _strike(self, member: _Member, error: DeviceError, attempts: _Attempts, *, can_tell: bool) -> None:
        """Only once for each run of a program, so that one short outage never costs a device."""
        roster, label = self._roster, member.label
        if label in attempts.struck:
            return
        attempts.struck.add(label)
        roster.strikes[label] += 1
        if roster.strikes[label] < STRIKES:
            roster.report(Incident("unhealthy", label, str(error)))
            return
        reason = roster.quarantined[label] = (
            f"{STRIKES} health checks in a row failed, the last with: {error}"
        )
        roster.report(Incident("quarantined", label, reason))
        if can_tell and (queue := member.queue):
            with suppress(DeviceError):  # the others then find out for themselves
                roster.notices.append(queue.quarantine(roster.run, reason))
