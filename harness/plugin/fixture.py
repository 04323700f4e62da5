"""The `hilt` fixture."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

from hilt.targets.registry import TargetSpec

from .records import TARGET, watch
from .targets import CONNECTIONS, ROSTER, targets_of

if TYPE_CHECKING:
    from ..target import Target


def pytest_sessionstart(session: pytest.Session) -> None:
    """Whoever types a target will run a model. The worker loads its tools while the tests are collected."""
    config = session.config
    only_leads = config.getoption("collectonly") or config.pluginmanager.has_plugin("dsession")
    if config.getoption("hilt_target") and not only_leads:
        targets_of(config)[0].start_worker()


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "_hilt_target" in metafunc.fixturenames:
        targets = targets_of(metafunc.config)
        metafunc.parametrize("_hilt_target", targets, ids=[spec.requested for spec in targets], indirect=True)


@pytest.fixture
def _hilt_target(request: pytest.FixtureRequest) -> TargetSpec:
    targets: list[TargetSpec] = [request.param] if hasattr(request, "param") else targets_of(request.config)
    if len(targets) > 1:
        pytest.fail(
            "to run on several targets, a test function must name `hilt` as an argument", pytrace=False
        )
    request.node.stash[TARGET] = targets[0]
    return targets[0]


@pytest.fixture
def hilt(request: pytest.FixtureRequest, _hilt_target: TargetSpec) -> Iterator[Target]:
    """A connected target, with `check(model, *inputs)`, `run` and `deploy`. See --target."""
    roster = request.config.stash[ROSTER]
    roster.purpose = request.node.nodeid
    _hilt_target.start_worker()

    from .. import Target  # only now, so that the worker process starts meanwhile

    with Target(_hilt_target, request.config.stash[CONNECTIONS], roster) as target:
        watch(request.node, _hilt_target, target.session.engine, roster)
        yield target
