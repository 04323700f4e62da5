"""What lasts from one run of a deployment to the next: a module's state, and the models that follow it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hilt.passes.base.errors import ConfigError, UnsupportedModel
from hilt.passes.base.program import Array
from hilt.passes.frontends.source import GraphSource, ProgramSource, Source
from hilt.targets.formats import format_of

from .call import Call
from .compare.original import in_steps
from .compare.run import Answer, Run
from .lineage import Lineage
from .session import Session
from .text import counted
from .tolerance import Tolerance


class RunState:
    """The device's state is what the device gave. The host never takes it for the right answers' state."""

    def __init__(
        self, session: Session, model: Source, state: Sequence[Array] = (), lineage: Lineage | None = None
    ) -> None:
        self._session, self._model, self._state, self.lineage = session, model, state, lineage
        self._step = model.stepper() if state and isinstance(model, GraphSource) else None
        self._runs = 0

    @property
    def has_state(self) -> bool:
        """Whether the host passes anything from one run to the next."""
        return bool(self._state)

    def start(self, call: Call) -> list[Array]:
        """The program's inputs."""
        if call.state is None:
            if self._runs and isinstance(self._model, GraphSource) and (refusal := self._model.unkept_state):
                cure = "This deployment was right for its first run; deploy the model again for another."
                raise UnsupportedModel(self._session.engine.capabilities.target, [refusal], cure)
            kept = (
                self._session.states.kept(self._model.segment)
                if isinstance(self._model, ProgramSource)
                else None
            )
            call.state = self._state if kept is None else kept
        return [*call.inputs, *call.state]

    def with_earlier_runs(self, call: Call, run: Run) -> Run:
        """The state of a file in parts stays with the target, as that of any other file does."""
        if not (run.segment and run.program):
            return run
        states = self._session.states
        if not call.is_followed:
            states.add(run.segment, run.inputs, [run.tensors[number] for number in run.program.next_state])
        return replace(run, earlier=states.earlier(run.segment))

    def follow(self, call: Call, run: Run) -> None:
        """After the device has run the whole program, so that a run which fails moves nothing on."""
        if call.is_followed:
            return
        if self.lineage:
            self._catch_up(self.lineage, run)
            call.original = self.lineage.follow(call.inputs, call.given, run.own_outputs)
        if self._step:
            call.own = self._step(call.inputs)
            self._state = run.in_source_types(run.outputs)[run.own_outputs :]
        if call.own and self._runs:
            assert isinstance(self._model, GraphSource)
            answer = call.original or Answer(self._model.framework, call.own)
            call.original = replace(
                answer, caveat=f"its error has added up over {counted(self._runs + 1, 'run')}"
            )
        call.is_followed, self._runs = True, self._runs + 1

    def hold_to_source(self, call: Call, run: Run, tolerance: Tolerance) -> None:
        """Raise a Mismatch if both are float models, and they differ."""
        lineage, lowering = self.lineage, run.lowering
        if not (lineage and lowering and call.original) or (precision := lineage.precision) == "int":
            return
        from .rewrites import hold_model

        own = call.own or (run.source.outputs if run.source else lowering.run_source(run.ports))
        named = [(port.name, array) for port, array in zip(run.ports[: run.own_outputs], own, strict=False)]
        original = replace(call.original, caveat=None)
        hold_model(
            self._session,
            lowering,
            named,
            original,
            precision,
            tolerance,
            lambda: list(lineage.intermediates(call.inputs).values()),
        )

    def with_answers(self, call: Call, run: Run) -> Run:
        if not call.original:
            return run
        if self.lineage and run.segment:
            run = replace(run, intermediates=partial(self.lineage.intermediates, call.inputs, run.earlier))
        if self.lineage and (exact := self._as_reference(self.lineage, call.original, run)):
            return exact
        answer = replace(
            call.original, outputs=[call.original.outputs[p.position] for p in run.ports[: run.own_outputs]]
        )
        precision = self.lineage.precision if self.lineage else "fp32"
        run = replace(run, original=run.completed(answer), original_precision=precision)
        if self.lineage and precision == "int" and run.segment and format_of(run.segment).steps_from_source:
            return in_steps(run, partial(self.lineage.rounding, call.inputs))
        return run

    def _as_reference(self, lineage: Lineage, answer: Answer, run: Run) -> Run | None:
        """A compiled file has the very numbers of the file that it was compiled from."""
        source = lineage.source
        if not (run.segment and format_of(run.segment).is_compiled and isinstance(source, ProgramSource)):
            return None
        forms = [
            [(p.shape, p.device_dtype, p.quantization) for p in each]
            for each in (run.ports, source.segment.outputs)
        ]
        if forms[0] != forms[1] or format_of(source.segment).compiled_as != run.segment.format:
            return None
        stored = [
            port.quantization.quantize(x, port.device_dtype)
            if port.quantization
            else np.asarray(x, port.device_dtype)
            for port, x in zip(run.ports, answer.outputs, strict=True)
        ]
        reference = lineage.reference
        return replace(
            run,
            reference=Answer(reference.name, stored, reference.caveat),
            allowed_steps=reference.allowed_steps,
        )

    def _catch_up(self, lineage: Lineage, run: Run) -> None:
        """The state of a file that is deployed as it is stays with the target, so it may be older."""
        if not run.earlier or run.segment is None or run.is_segment:
            return
        if isinstance(lineage.source, GraphSource) and lineage.source.framework != "PyTorch":
            raise ConfigError(
                f"{self._model.name} keeps its state from run to run, and its source does not; "
                "check one run on each target, or leave out `source`"
            )
        for stored in run.earlier[lineage.runs :]:
            lineage.follow(
                [port.from_device(x) for port, x in zip(run.segment.inputs, stored, strict=True)],
                (),
                len(run.ports),
            )
