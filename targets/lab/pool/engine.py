"""The engine that runs each program on whichever of a target's devices is free and healthy."""

import copy
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from hilt.passes.base.lanes import pause
from hilt.passes.base.program import Array, CompilerOptions, Segment
from hilt.targets.engine import Artifact, Connections, Cost, DeviceSpec, Engine, Execution
from hilt.targets.errors import DeviceError, ProgramFault, blame_lab

from ..entries import DEFAULT_RETRIES
from .lease import Ticket
from .member import Member
from .roster import Incident, Roster
from .waiting import Unreachable, first_free

_PAUSE_S = 0.5
"""Before a device is tried again, times the number of retries so far."""

_POLL_S = (0.5, 5.0)
"""Between checks in an outage."""

_ROOM_POLL_S = 0.005

_STALL_S = 1.0
"""A time limit that strikes sooner after a run began was used up by something else."""


@dataclass
class _Attempts:
    """At one run of a program."""

    began: float = field(default_factory=time.monotonic)
    retries: int = 0
    failed: set[str] = field(default_factory=set)
    struck: set[str] = field(default_factory=set)
    awaiting_since: float | None = None
    """The end of an outage."""

    held: tuple[Member, float] | None = None
    """The member that is at work, and since when."""


class _Fault(Exception):
    def __init__(self, member: Member, error: DeviceError, *, in_program: bool) -> None:
        self.member, self.error, self.in_program = member, error, in_program


class PoolEngine(Engine):
    def __init__(
        self,
        spec: DeviceSpec,
        requested: str,
        devices: Sequence[DeviceSpec],
        connections: Connections | None,
        roster: Roster | None,
    ) -> None:
        """`spec` stands for the whole pool, and `requested` is the user's name for it."""
        self._requested = requested
        self._spec, self._roster, self._owns_roster = spec, roster or Roster(), roster is None
        self._own_connections: Connections = {}
        connections = self._own_connections if connections is None else connections
        members = [Member(each, connections, self._roster) for each in devices]
        self._members = {member.label: member for member in members}
        self._first = members[0].engine
        self.capabilities, self.runtime = self._first.capabilities, self._first.runtime
        self._keepers: dict[object, Member] = {}
        """For each program with state, the member that has its latest."""

        self._took_s: dict[int, float] = {}
        """By the hash of a program, its last run."""

        self._last: Member | None = None
        self._only: Member | None = None
        self._name_after(spec)

    def compiler_options(self, sram_bytes: int | None, flags: Sequence[str]) -> CompilerOptions | None:
        return self._first.compiler_options(sram_bytes, flags)

    def costs(self, segment: Segment) -> Mapping[tuple[str, str], Cost] | None:
        return self._first.costs(segment)

    @property
    def settings(self) -> Mapping[str, Any]:
        return self._latest.settings

    def hashes(self, segment: Segment) -> Mapping[str, str]:
        return self._latest.hashes(segment)

    @property
    def _latest(self) -> Engine:
        return self._last.engine if self._last else self._first

    def artifact(self, segment: Segment) -> Artifact:
        return self._first.artifact(segment)

    def prepare(self, segment: Segment) -> Mapping[str, float]:
        """For every device, healthy or not, so that a deployment is the same on each day."""
        figures = []
        for member in {member.layout: member for member in self._able(segment)}.values():
            with suppress(DeviceError):  # `run` meets it again, and knows what to do
                figures.append(member.engine.prepare(segment))
        return figures[0] if figures else {}

    def run(self, segment: Segment, inputs: Sequence[Array]) -> Execution:
        self._name_after(self._spec)
        self.prepare(segment)
        attempts = _Attempts()
        try:
            while True:
                try:
                    if execution := self._attempt(segment, inputs, attempts):
                        return execution
                except _Fault as fault:
                    attempts.held = None
                    if not self._may_go_on(fault, segment, attempts):
                        raise fault.error from fault.error.__cause__
        except (Exception, KeyboardInterrupt, SystemExit):
            raise
        except BaseException as time_limit:  # as pytest-timeout's signal handler raises
            self._explain(time_limit, segment, attempts)
            raise

    def lanes(self) -> Sequence[Engine]:
        """They share the members, and each run still takes the first that is free."""
        count = max(len(self._members), len(self._first.lanes()))
        return [copy.copy(self) for _ in range(count)]

    def recall(self, device: str) -> None:
        if member := self._members.get(device.partition(": ")[0]):
            self._note_last(member)
            self._name_after(member.spec)

    @contextmanager
    def staying(self) -> Iterator[None]:
        self._only = self._last
        try:
            yield
        finally:
            self._only = None

    @contextmanager
    def expecting(self, outputs: Sequence[Array]) -> Iterator[None]:
        with ExitStack() as stack:
            for member in self._members.values():
                stack.enter_context(member.engine.expecting(outputs))
            yield

    def witness(self) -> Engine | None:
        return self._last.engine.witness() if self._last else None

    def must_equal_witness(self, segment: Segment) -> bool:
        return self._last is not None and self._last.engine.must_equal_witness(segment)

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
            for connection in self._own_connections.values():
                stack.callback(connection.close)
            for member in self._members.values():
                stack.callback(member.engine.close)

    def _name_after(self, spec: DeviceSpec) -> None:
        """The member that runs, or the whole pool until one is chosen."""
        self.spec, self.name, self.description = spec, spec.name, spec.description

    def _able(self, segment: Segment) -> list[Member]:
        """Those that could run it if they were healthy."""
        members = [self._only] if self._only else list(self._members.values())
        keeper = self._keepers.get(segment.identity)
        return [member for member in members if not keeper or member.layout == keeper.layout]

    def _wait_left_s(self, segment: Segment) -> float:
        """Nobody waits while a device is healthy, and triage never does."""
        members = self._able(segment)
        if self._only or not all(member.outage for member in members):
            return 0
        return max(member.wait_left_s for member in members)

    def _candidates(self, segment: Segment) -> list[Member]:
        """Those that are worth a try now, in the order of preference."""
        roster, members = self._roster, self._able(segment)
        roster.catch_up()
        if not all(member.outage for member in members):
            members = [member for member in members if not member.is_resting]
        elif not self._wait_left_s(segment):
            members = [member for member in members if not (member.quarantine and member.is_resting)]
        if members and members[0].queue:  # Either all are leased or none is.
            first = roster.seat % len(members)
            members = members[first:] + members[:first]
            members.sort(key=lambda member: member.label != roster.last_used)  # it may still hold the weights
        # One that is due for a check goes first, or it would never be taken back.
        return sorted(members, key=lambda member: not member.outage)

    def _require_candidates(self, segment: Segment) -> list[Member]:
        if candidates := self._candidates(segment):
            return candidates
        members = self._able(segment)
        reasons = (Incident("quarantined", each.label, each.quarantine) for each in members)
        has_state = segment.identity in self._keepers and len(members) < len(self._members)
        which = " that can take over this model's state" if has_state else ""
        raise DeviceError(
            "\n  ".join([f"{self._requested} has no healthy device left{which}", *map(str, reasons)])
        )

    def _attempt(self, segment: Segment, inputs: Sequence[Array], attempts: _Attempts) -> Execution | None:
        """None if another worker has quarantined the device in the meantime."""
        members = self._require_candidates(segment)
        members = [member for member in members if member.label not in attempts.failed] or members
        try:
            with self._first_free(members) as (member, ticket):
                try:
                    if member not in self._candidates(segment):
                        return None
                    self._name_after(member.spec)
                    attempts.held = member, time.monotonic()
                    # What took one device away may have taken others, which must not use up the retries.
                    is_suspect = member.outage or (attempts.retries and attempts.struck)
                    if is_suspect and (error := member.examine(attempts.struck)):
                        raise _Fault(member, error, in_program=False)
                    return self._run_on(member, ticket, segment, inputs, attempts)
                finally:
                    if ticket:
                        member.engine.release()
        except Unreachable as error:
            member = self._members[error.device]
            member.note_failure(error, error.took_s, attempts.struck)
            raise _Fault(member, DeviceError(str(error)), in_program=False) from error

    @contextmanager
    def _first_free(self, members: Sequence[Member]) -> Iterator[tuple[Member, Ticket | None]]:
        """A lease keeps lanes apart as it does other users. A simulator has none, but room for so many."""
        if members[0].queue:
            devices = [(member.label, member.spec.entry) for member in members]
            with first_free(devices, self._roster.purpose, self._roster.borrower) as (label, ticket):
                yield self._members[label], ticket
            return
        while not (member := next((each for each in members if each.room.acquire(blocking=False)), None)):
            pause(_ROOM_POLL_S)  # The run that is in the way has a deadline.
        try:
            yield member, None
        finally:
            member.room.release()

    def _note_last(self, member: Member) -> None:
        self._last, self.runs_npu_model = member, member.engine.runs_npu_model

    def _run_on(
        self,
        member: Member,
        ticket: Ticket | None,
        segment: Segment,
        inputs: Sequence[Array],
        attempts: _Attempts,
    ) -> Execution:
        keeper = self._keepers.get(segment.identity)
        state = keeper.engine.state_of(segment) if keeper else {}
        member.engine.set_state(segment, state)
        began = time.monotonic()
        try:
            execution = member.engine.run(segment, inputs)
            if ticket:
                ticket.confirm()
        except DeviceError as error:
            member.engine.set_state(segment, state)
            is_healthy = (not ticket or ticket.is_held()) and not member.examine(attempts.struck)
            if is_healthy and isinstance(error, ProgramFault) and len(self._able(segment)) > 1:
                self._require_no_repeat(member, segment, inputs)
            raise _Fault(member, error, in_program=True) from error
        self._took_s[hash(segment.identity)] = time.monotonic() - began
        member.note_resets(execution)
        member.note_success()
        if member.engine.state_of(segment):
            self._keepers[segment.identity] = member
        self._roster.last_used = member.label
        self._note_last(member)
        if execution.device and len(self._members) > 1:
            return replace(execution, device=f"{member.label}: {execution.device}")
        return replace(execution, device=execution.device or member.spec.device)

    def _require_no_repeat(self, member: Member, segment: Segment, inputs: Sequence[Array]) -> None:
        """Another device may take over after a glitch, but must not hide a fault that the program causes."""
        state = member.engine.state_of(segment)
        try:
            member.note_resets(member.engine.run(segment, inputs))
        except ProgramFault as error:
            raise DeviceError(
                f"{error}\n  This program failed twice on {member.label}, which passed its health check in "
                "between, so no other device takes over. To tell the program from the device, run it on "
                "another one by name."
            ) from error
        except DeviceError:
            pass  # which says nothing about the program
        finally:
            member.engine.set_state(segment, state)

    def _may_go_on(self, fault: _Fault, segment: Segment, attempts: _Attempts) -> bool:
        member = fault.member
        attempts.failed.add(member.label)
        untried = {each.label for each in self._require_candidates(segment)} - attempts.failed
        if not fault.in_program and (untried or self._await_return(segment, attempts, fault.error)):
            return True
        if attempts.retries >= (member.spec.entry.retries if member.spec.entry else DEFAULT_RETRIES):
            return False
        attempts.retries += 1
        self._roster.report(Incident("retried", member.label, str(fault.error)))
        if not untried:
            pause(_PAUSE_S * attempts.retries)
        return True

    def _await_return(self, segment: Segment, attempts: _Attempts, error: DeviceError) -> bool:
        """Pauses before the next round of checks, unless the time for that is up."""
        now, left_s = time.monotonic(), self._wait_left_s(segment)
        waited_s = now - (attempts.awaiting_since or now)
        # Other workers may see a device come and go, which starts its outage anew each time.
        if not left_s or waited_s > max(member.patience_s for member in self._able(segment)):
            return False
        if attempts.awaiting_since is None:
            attempts.awaiting_since = now
            message = "hilt: waiting up to %.0f s for %s to come back: %s"
            logging.getLogger("hilt").warning(message, left_s, self._requested, error)
        pause(min(max(_POLL_S[0], waited_s / 10), _POLL_S[1], left_s))
        attempts.failed.clear()
        return True

    def _explain(self, time_limit: BaseException, segment: Segment, attempts: _Attempts) -> None:
        """The lab is to blame if this run was overdue. An endless loop of runs is the test's own fault."""
        now, usual_s = time.monotonic(), self._took_s.get(hash(segment.identity), 0)
        overdue_s, label = max(_STALL_S, 2 * usual_s), self._requested
        if now - attempts.began < overdue_s:
            return
        member, since = attempts.held or (None, now)
        is_outage = all(each.outage for each in self._able(segment))
        if member and now - since >= overdue_s and not (is_outage and attempts.awaiting_since):
            label, advice = member.label, "It hung, or the test needs a longer limit."
            what = f"{label} had not finished {'its health check' if member.outage else 'a program'}"
            member.note_hang(now - since, attempts.struck)
        elif is_outage:
            what, advice = "no device had come back", "`hilt devices` shows what is wrong."
        else:
            what, advice = "no lease had come in time", "`hilt devices` shows who holds the devices."
        reason = f"after {now - attempts.began:.0f} s, {what}. {advice}"
        self._roster.report(Incident("timeout", label, reason))
        blame_lab(time_limit, f"This is the lab's fault: {reason}")
