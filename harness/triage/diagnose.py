from hilt.targets.engine import Engine

from ..compare import Finding
from ..diagnosis import Diagnosis
from ..failure import Trial
from ..gather import Gathered
from ..tolerance import Tolerance
from .picture import picture


def diagnose(
    engine: Engine, gathered: Gathered, finding: Finding, tolerance: Tolerance, seconds: float
) -> tuple[Diagnosis, Trial | None, Trial | None]:
    stage = {"accuracy": "lowering", "given": "expected"}.get(finding.comparison, "compiler-or-device")
    return (
        Diagnosis(stage, finding.blame, errors=picture(gathered.evidence, finding)),
        gathered.subjects[0].trial,
        None,
    )
