import random
import re
from pathlib import Path

import pytest

from hilt.targets.errors import DeviceError
from hilt.targets.lab.remote.agent import drives
from hilt.targets.platforms.corstone.board.drive import Drive
from hilt.targets.platforms.corstone.board.host import LocalFiles
from hilt.targets.platforms.corstone.board.images import MPS3, MPS4, image_list

MINE = b"TITLE: mine\r\n[IMAGES]\r\nTOTALIMAGES: 0\r\n"
TWO_DESIGNS = {
    "MB/HBI0309C/AN547/images.txt": MINE,
    "MB/HBI0309C/AN547/an547_v2.txt": b"",
    "MB/HBI0309C/AN552/images.txt": MINE,
    "MB/HBI0309C/AN552/an552_v3.txt": b"",
}


def make_drive(top, files, board=MPS3, images=None):
    for name, content in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(content)
    return Drive(LocalFiles(top), board, images)


def contents(top):
    return {str(path.relative_to(top)): path.read_bytes() for path in top.rglob("*") if path.is_file()}


def as_users_save_it(lines, seed):
    choose = random.Random(seed).choice
    case, end, pad = choose([str.upper, str.lower, str]), choose(["\r\n", "\n"]), choose(["", " ", "\t "])
    comment = choose([b"", b";APPFILE: AN547\\an547_v2.txt", " ; café".encode(), " ; café".encode("cp1252")])
    lines = [f"{pad}{case(line).replace(': ', ':' + pad)}{pad}".encode() + comment for line in lines]
    return choose([b"", b"\xef\xbb\xbf"]) + end.encode().join(lines) + choose([b"", end.encode()])


@pytest.mark.parametrize(
    ("board", "placement"),
    [
        (MPS3, ["IMAGE0ADDRESS: 0x00000000", "IMAGE0UPDATE: AUTO"]),
        (MPS4, ["IMAGE0PORT: 2", "IMAGE0ADDRESS: 0x00_1100_0000", "IMAGE0UPDATE: RAM"]),
    ],
)
def test_image_list_has_the_values_that_arm_documents(board, placement):
    title, *lines = image_list(board).decode("ascii").split("\r\n")
    assert title.startswith("TITLE: ")
    expected = ["[IMAGES]", "TOTALIMAGES: 1", *placement, "IMAGE0FILE: \\SOFTWARE\\hilt.bin"]
    assert [line for line in lines if line and line[0] != ";"] == expected


@pytest.mark.parametrize(
    ("board", "path", "software"),
    [
        (MPS3, "MB/HBI0309B/AN547/images.txt", "SOFTWARE"),
        (MPS3, "mb/hbi0309c/an552/IMAGES.TXT", "software"),
        (MPS4, "MB/HBI0376B/FI101/Images.txt", "Software"),
    ],
)
def test_any_revision_and_letter_case(tmp_path, board, path, software):
    make_drive(tmp_path, {path: MINE, f"{software}/HILT.BIN": b"old"}, board).install(b"new")
    backup = str(Path(path).with_name("images.001"))
    assert contents(tmp_path) == {path: image_list(board), backup: MINE, f"{software}/HILT.BIN": b"new"}


@pytest.mark.parametrize("seed", range(25))
def test_board_file_selects_the_list_however_it_was_saved(tmp_path, seed):
    lines = ["APPFILE: AN552\\an552_v3.txt", "[MCCS]", ";APPFILE: AN547\\an547_v2.txt"]
    drive = make_drive(tmp_path, TWO_DESIGNS | {"MB/HBI0309C/BOARD.TXT": as_users_save_it(lines, seed)})
    assert str(drive.install(b"new")) == "MB/HBI0309C/AN552/images.txt"
    assert contents(tmp_path)["MB/HBI0309C/AN547/images.txt"] == MINE


def test_own_list_is_kept_once_the_user_has_edited_it(tmp_path):
    edited = image_list(MPS3) + b";IMAGE1FILE: \\SOFTWARE\\mine.bin\r\n"
    make_drive(tmp_path, {"MB/HBI0309C/AN552/images.txt": edited}).install(b"new")
    assert contents(tmp_path)["MB/HBI0309C/AN552/images.001"] == edited


def test_selected_design_without_a_list_gets_one(tmp_path):
    files = {"MB/HBI0309C/board.txt": b"APPFILE: OWN\\own.txt", "MB/HBI0309C/OWN/own.txt": b""}
    assert str(make_drive(tmp_path, TWO_DESIGNS | files).install(b"new")) == "MB/HBI0309C/OWN/images.txt"


@pytest.mark.parametrize("images", ["MB/HBI0309C/AN547/images.txt", "\\mb\\hbi0309c\\an547\\IMAGES.TXT"])
def test_images_key_overrules_the_board_file(tmp_path, images):
    files = TWO_DESIGNS | {"MB/HBI0309C/board.txt": b"APPFILE: AN552\\an552_v3.txt"}
    assert str(make_drive(tmp_path, files, images=images).install(b"new")) == "MB/HBI0309C/AN547/images.txt"


@pytest.mark.parametrize(
    ("files", "images", "message"),
    [
        (TWO_DESIGNS, None, "AN547/images.txt, MB/HBI0309C/AN552/images.txt. Set `images`"),
        (TWO_DESIGNS, "MB/HBI0309C/AN552/an552_v3.txt", "not an images.txt"),
        (TWO_DESIGNS, "MB/HBI0309A/AN552/images.txt", "not an images.txt in a folder"),
        (TWO_DESIGNS, "../images.txt", "from the top of the drive"),
        (TWO_DESIGNS, "/", "from the top of the drive"),
        ({"MB/HBI0376B/FI101/images.txt": MINE}, None, "not an MPS3's drive: its MB folder has HBI0376B"),
        ({"MB/HBI0309C/board.txt": b"APPFILE: ..\\..\\..\\x.txt"}, None, "Copy Arm's Corstone FPGA bundle"),
        ({"MB/HBI0309C/board.txt": bytes(2 << 20)}, None, "over 1 MiB"),
    ],
)
def test_doubt_changes_nothing(tmp_path, files, images, message):
    drive = make_drive(tmp_path / "drive", files, images=images)
    before = contents(tmp_path)
    with pytest.raises(DeviceError, match=re.escape(message)):
        drive.install(b"new")
    assert contents(tmp_path) == before


def test_each_list_of_the_users_is_kept_once(tmp_path):
    design = tmp_path / "MB/HBI0309C/AN552"
    first, second = b"\xef\xbb\xbf" + MINE.lower(), MINE + b"; changed\n"
    for content in (first, None, second, None, first):
        make_drive(tmp_path, {design / "images.txt": content} if content else {}).install(b"new")
    assert contents(design) == {"images.txt": image_list(MPS3), "images.001": first, "images.002": second}


@pytest.mark.parametrize("failing", ["images.001", "hilt.bin", "images.txt"])
@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_interrupted_write_leaves_the_users_list(tmp_path, monkeypatch, failing, error):
    def replace(source, target):
        if target.name == failing:
            raise error
        source.rename(target)

    drive = make_drive(tmp_path, {"MB/HBI0309C/AN552/images.txt": MINE})
    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(DeviceError if isinstance(error, OSError) else KeyboardInterrupt):
        drive.install(b"new")
    assert contents(tmp_path)["MB/HBI0309C/AN552/images.txt"] == MINE
    assert not list(tmp_path.rglob("*.tmp"))


@pytest.mark.parametrize(
    ("kinds", "is_card"),
    [([], False), (["vfat"], True), (["autofs", "vfat"], True), (["vfat", "nfs4"], False)],
)
def test_only_the_topmost_fat_mount_is_the_card(tmp_path, monkeypatch, kinds, is_card):
    (tmp_path / "V2M MPS3").mkdir()
    (tmp_path / "link").symlink_to("V2M MPS3")
    rows = [f"/dev/sda1 {tmp_path} vfat", *(rf"/dev/sdb1 {tmp_path}/V2M\040MPS3 {kind}" for kind in kinds)]
    (tmp_path / "mounts").write_text("".join(f"{row} rw 0 0\n" for row in rows))
    monkeypatch.setattr(drives, "MOUNT_TABLE", tmp_path / "mounts")
    assert LocalFiles(tmp_path / "link").fat_mount() == (str(tmp_path / "V2M MPS3") if is_card else None)
