import pytest

from hilt.harness import ConfigError, connect
from hilt.targets.ethosu.npu import Npu
from hilt.targets.platforms import platforms
from hilt.targets.registry import resolve, resolve_all


@pytest.mark.parametrize(
    ("given", "name", "npu"),
    [
        ("tosa-int", "tosa-int", None),
        ("tosa-fp", "tosa-fp", None),
        ("corstone-300", "corstone-300:model", Npu("u55", 128)),
        (" Corstone-300:MODEL ", "corstone-300:model", Npu("u55", 128)),
        ("corstone-300-u55-32", "corstone-300-u55-32:model", Npu("u55", 32)),
        ("corstone-300-u65-256:model", "corstone-300-u65-256:model", Npu("u65", 256)),
    ],
)
def test_names(given, name, npu):
    spec = resolve(given)
    assert (spec.name, getattr(spec.platform, "npu", None)) == (name, npu)


@pytest.mark.parametrize("platform", [name for name in platforms() if "320" not in name])
def test_every_listed_platform_opens_under_its_name(platform):
    with connect(platform) as target:
        assert target.engine == resolve(platform).name == resolve(target.engine).name


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (
            "corstone300",
            r"unknown target 'corstone300'; did you mean 'corstone-300'\?\n  targets: corstone-300",
        ),
        ("corstone-300-u85-256", "unknown target"),
        ("", "unknown target ''"),
        ("xyzzy", "unknown target 'xyzzy'\n  targets: "),
        ("corstone-300:fvp", "needs Arm's FVP, and none was found"),
        ("corstone-300:board", "needs a board, and no lab file was found"),
        ("corstone-300:modle", "no engine 'modle'; use .*corstone-300:model"),
        ("corstone-300:", "no engine ''"),
        ("tosa-int:model", "no engine 'model'; use tosa-int"),
        ("corstone-320:fvp", "corstone-320:fvp needs Arm's FVP"),
        ("corstone-320-u85-1024:qemu", "no engine 'qemu'"),
        (None, "a target is a name"),
    ],
)
def test_refusals(given, message):
    with pytest.raises(ConfigError, match=message):
        connect(given)


def test_lists_keep_their_order_and_hold_each_engine_once():
    specs = resolve_all(["tosa-fp, corstone-300,", "corstone-300:model", "tosa-int"])
    assert [spec.requested for spec in specs] == ["tosa-fp", "corstone-300", "tosa-int"]


@pytest.mark.parametrize("platform", ["corstone-300", "corstone-320", "corstone-320-u85-2048"])
def test_without_a_lab_or_an_fvp_a_corstone_is_its_model(platform):
    assert [spec.name for spec in resolve_all([platform])] == [f"{platform}:model"]


def test_no_list_is_the_default_but_an_empty_one_is_an_error():
    assert [spec.name for spec in resolve_all([])] == ["tosa-int"]
    with pytest.raises(ConfigError):
        resolve_all([""])
