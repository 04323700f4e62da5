import re
from importlib.resources import files

import pytest

from hilt.harness import ConfigError, connect
from hilt.targets.lab.file import read_lab
from hilt.targets.registry import resolve, resolve_all

BOARD = """
[devices.mps3-a]
platform = "corstone-300"
engine = "board"
serial = "/dev/ttyUSB1"
"""
LAB = f"""{BOARD}
drive = "media/V2M MPS3"
power_cycle = ["pdu", "cycle", "3"]

[devices.Sim]
platform = "corstone-300-u65-256"
engine = "model"
memory_mode = "Sram_Only"
"""


@pytest.fixture
def write(tmp_path):
    def write(text, encoding="utf-8"):
        path = tmp_path / "my lab.toml"
        path.write_bytes(text.encode(encoding))
        return path

    return write


def test_entries_keep_their_order_and_paths_start_at_the_file(write, tmp_path):
    devices = read_lab(write(LAB)).devices
    assert list(devices) == ["mps3-a", "Sim"]
    assert devices["mps3-a"].drive == str(tmp_path / "media/V2M MPS3")
    assert devices["mps3-a"].power_cycle == ["pdu", "cycle", "3"]


@pytest.mark.parametrize(
    "text",
    ["\ufeff" + LAB, LAB.replace("\n", "\r\n"), LAB.replace('"board"', '" Board"'), "version = 1\n" + LAB],
)
def test_a_file_as_users_save_it_reads_the_same(write, text):
    assert read_lab(write(text)) == read_lab(write(LAB))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BOARD.replace("/dev/ttyUSB1", ""), "devices.mps3-a.serial: empty; give it a value"),
        (BOARD.replace("serial", "Serial"), "devices.mps3-a.Serial: unknown key; did you mean 'serial'?"),
        (BOARD.replace("serial", "#"), "devices.mps3-a.serial: missing"),
        (
            BOARD.replace('"board"', '"bord"'),
            "devices.mps3-a.engine: 'bord' is not known here; choose one of board",
        ),
        (BOARD.replace("platform", "#"), "devices.mps3-a.platform: missing; choose one of corstone-300"),
        (BOARD + 'power_cycle = "pdu cycle 3"', "devices.mps3-a.power_cycle: must be a list"),
        (BOARD + "timeout = -1", "devices.mps3-a.timeout: Input should be greater than 0, not -1"),
        (BOARD + 'memory_mode = "Dedicated_Sram"', "memory_mode: the ethos-u55-128 has no 'Dedicated_Sram'"),
        (BOARD + 'system_config = "Ethos_U65_High_End"', "choose one of Ethos_U55_Deep_Embedded"),
        (BOARD.replace("mps3-a", '"a,b"'), "devices.a,b: rename it"),
        (BOARD.replace("mps3-a", "corstone-300"), "a platform or another device has that name"),
        (BOARD.replace("devices.", "device."), "device: unknown key; a device is a table"),
        (BOARD.replace('"board"', "\u201cboard\u201d"), "is not valid TOML: Invalid value (at line 4"),
        ("version = 2", "this hilt reads version 1, not 2"),
        ("", "it lists no device"),
        ("devices = 3", "devices: must be tables"),
        pytest.param("a = " + "[" * 5000, "is not valid TOML", id="deep"),
        pytest.param("#" * 2**21, "is larger than 1,048,576 bytes", id="large"),
    ],
)
def test_errors_name_the_file_the_key_and_the_cure(write, text, message):
    with pytest.raises(ConfigError, match=r"my lab\.toml.*" + re.escape(message)):
        read_lab(write(text))


def test_a_missing_or_utf16_file_is_named(write, tmp_path):
    with pytest.raises(ConfigError, match="save it as UTF-8"):
        read_lab(write(LAB, "utf-16"))
    with pytest.raises(ConfigError, match=r"cannot read the lab file .*absent\.toml"):
        connect("tosa-int", lab=tmp_path / "absent.toml")


@pytest.mark.parametrize(
    ("target", "name", "device"),
    [
        ("corstone-300", "corstone-300:board", "mps3-a"),
        ("corstone-300-u55-128:board", "corstone-300-u55-128:board", "mps3-a"),
        ("MPS3-A", "corstone-300:board", "mps3-a"),
        ("sim", "corstone-300-u65-256:model", "Sim"),
        ("corstone-300:model", "corstone-300:model", ""),
        ("corstone-300-u55-64", "corstone-300-u55-64:model", ""),
    ],
)
def test_the_labs_devices_come_first(write, target, name, device):
    spec = resolve(target, read_lab(write(LAB)))
    assert (spec.name, spec.device) == (name, device)


def test_two_devices_of_one_kind_are_two_targets(write):
    lab = read_lab(write(BOARD + BOARD.replace("-a", "-b").replace("USB1", "USB5")))
    assert [spec.device for spec in resolve_all(["mps3-b,mps3-a", "mps3-b"], lab)] == ["mps3-b", "mps3-a"]
    with pytest.raises(ConfigError, match="did you mean 'mps3-"):
        resolve("mps3a", lab)


def test_a_platform_is_a_pool_and_a_name_is_one_device(write):
    other = BOARD.replace("-a", "-b").replace("USB1", "USB5").replace("-300", "-300-u55-128")
    lab = read_lab(write(BOARD + other))
    specs = resolve_all(["corstone-300,corstone-300:board,mps3-a"], lab)
    assert [(spec.name, [member.device for member in spec.members]) for spec in specs] == [
        ("corstone-300:board", ["mps3-a", "mps3-b"]),
        ("corstone-300:board", ["mps3-a"]),
    ]


DEVICES = {
    "mps3": 'platform = "corstone-300", engine = "board", serial = "/dev/ttyUSB1"',
    **{name: f'platform = "corstone-300", engine = "{name}"' for name in ("fvp", "qemu", "model")},
    "cuda": 'platform = "gpu", engine = "cuda"',
    "torch-cpu": 'platform = "gpu", engine = "cuda", device = "CPU"',
    "ort": 'platform = "gpu", engine = "onnxruntime"',
    "ort-cpu": 'platform = "gpu", engine = "onnxruntime", provider = "CPU"',
    "vino-cpu": 'platform = "gpu", engine = "onnxruntime", provider = "OpenVINO", '
    'provider_options = { device_type = "CPU" }',
    "vulkan": 'platform = "gpu", engine = "vulkan"',
    "lavapipe": 'platform = "gpu", engine = "vulkan", device = "LLVMpipe"',
}


@pytest.mark.parametrize(
    ("target", "pool", "left_out"),
    [
        ("corstone-300", "mps3", "model qemu fvp"),
        ("corstone-300", "fvp", "model qemu"),
        ("corstone-300", "qemu", "model"),
        ("gpu", "cuda ort", "torch-cpu ort-cpu vino-cpu lavapipe"),
        ("gpu:cuda", "cuda", "torch-cpu"),
        ("gpu:vulkan", "vulkan", "lavapipe"),
        ("gpu", "torch-cpu ort-cpu", ""),
    ],
)
def test_a_pool_leaves_out_what_only_simulates_its_devices(write, target, pool, left_out):
    names = [*left_out.split(), *pool.split()]
    lab = read_lab(write("".join(f"devices.{name} = {{ {DEVICES[name]} }}\n" for name in names)))
    spec = resolve(target, lab)
    assert [member.device for member in spec.members] == pool.split()
    assert re.findall(r"([\w-]+) \(", spec.description.partition("left out")[2]) == left_out.split()
    assert [resolve(name, lab).device for name in names] == names


def test_the_example_is_valid():
    assert list(read_lab(files("hilt.fixtures") / "labs" / "corstone.toml").devices) == [
        "mps3-a",
        "mps4-a",
        "timed-fvp",
    ]
