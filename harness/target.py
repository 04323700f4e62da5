"""A connected target, on which models are deployed."""

import os
from contextlib import ExitStack
from typing import Any, Self, Unpack

from hilt.passes.base.program import Array
from hilt.targets.engine import Connections
from hilt.targets.lab.discovery import find_lab
from hilt.targets.lab.pool.roster import Roster
from hilt.targets.registry import DEFAULT_TARGET, TargetSpec, resolve

from . import records
from .compare.verdict import Verdict
from .deploy import deploy
from .deployment import Deployment
from .errors import Mismatch
from .options import Options
from .result import Result
from .session import Session
from .tolerance import Tolerance, limits_of
from .triage import DEFAULT_SECONDS


class Target:
    """What `connect` returns and the `hilt` fixture is."""

    def __init__(
        self, spec: TargetSpec, connections: Connections | None = None, roster: Roster | None = None
    ) -> None:
        """Simulators stay up in `connections`, and health is kept in `roster`, when this is closed."""
        self._name, self._held = spec.name, ExitStack()
        if roster is None:
            self._held.callback((roster := Roster()).close)
        self._engine = spec.open(connections, roster)
        self.session = Session(spec, self._engine, roster, self._explain)
        self._held.callback(self.session.close)
        self.triage_seconds: float | None = None
        """Default: pytest's setting, or a minute."""

    @property
    def engine(self) -> str:
        """The name of what runs the models, such as "corstone-300:model"."""
        return self._engine.name

    def deploy(self, model: Any, *inputs: Any, **options: Unpack[Options]) -> Deployment:
        """Lower and compile the model as it is now, for inputs like these. Touches no device."""
        return deploy(self.session, model, inputs, options, is_kept=True)

    def run(self, model: Any, *inputs: Any, **options: Unpack[Options]) -> list[Array]:
        """`deploy`, and then `run`."""
        return deploy(self.session, model, inputs, options).run(*inputs, kwargs=options.get("kwargs"))

    def check(
        self,
        model: Any,
        *inputs: Any,
        tolerance: Tolerance | None = None,
        expected: Any = None,
        **options: Unpack[Options],
    ) -> Result:
        """`deploy`, and then `check`."""
        with self.session.recording_errors():
            limits = limits_of(tolerance)  # before the lowering, which may take long
        return deploy(self.session, model, inputs, options).check(
            *inputs, tolerance=limits, expected=expected, kwargs=options.get("kwargs")
        )

    def close(self) -> None:
        """Release the device."""
        self._held.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<hilt target {self._name}>"

    def _explain(self, model: str, verdict: Verdict) -> Mismatch:
        from .triage.diagnose import diagnose

        usual = records.listeners[-1].triage_seconds if records.listeners else DEFAULT_SECONDS
        return diagnose(
            self.session, model, verdict, usual if self.triage_seconds is None else self.triage_seconds
        )


def connect(target: str = DEFAULT_TARGET, *, lab: str | os.PathLike[str] | None = None) -> Target:
    """Open PLATFORM[:ENGINE] or a device of the lab file. Use it in a `with` block, or `close` it."""
    return Target(resolve(target, find_lab(lab)))
