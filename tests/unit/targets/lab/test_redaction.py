import json
import random
import string
from urllib.parse import quote

import pytest

from hilt.harness import ConfigError
from hilt.targets.lab.file import read_lab
from hilt.targets.lab.redaction import Redactor, with_parts


def entry_with(folder, **keys):
    keys = {"platform": "corstone-300", "engine": "board", "serial": "/dev/x"} | keys
    (folder / "lab.toml").write_text("".join(f"devices.a.{key} = {json.dumps(keys[key])}\n" for key in keys))
    return read_lab(folder / "lab.toml").devices["a"]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("${A}", "x ${B} $${"),
        ("<${B}${B}>", "<77>"),
        ("$${A}", "${A}"),
        ("$${not set", "${not set"),
        ("$A $$ ${1} ${A:-3} ${} ${A {elf}", "$A $$ ${1} ${A:-3} ${} ${A {elf}"),
    ],
)
def test_variables_and_their_escape(tmp_path, monkeypatch, written, meant):
    monkeypatch.setenv("A", "x ${B} $${")
    monkeypatch.setenv("B", "7")
    assert entry_with(tmp_path, flash=["tool", written]).flash == ["tool", meant]


def test_any_string_may_be_a_variable(tmp_path, monkeypatch):
    for name, value in {"ENGINE": "board", "MODE": "Sram_Only", "DRIVE": "card", "N": "3"}.items():
        monkeypatch.setenv(name, value)
    entry = entry_with(
        tmp_path, engine="${ENGINE}", memory_mode="${MODE}", drive="${DRIVE}", mcc="/dev/tty${N}"
    )
    assert (entry.engine, entry.memory_mode, entry.drive) == ("board", "Sram_Only", str(tmp_path / "card"))
    text = f"a board: status 3 on {entry.mcc} and {entry.drive}"
    assert entry.redactor(text) == "a board: status 3 on /dev/tty${N} and ${DRIVE}"


def test_an_unset_variable_is_named_with_the_escape(tmp_path, monkeypatch):
    monkeypatch.delenv("OUTLET", raising=False)
    with pytest.raises(ConfigError, match=r"devices.a.flash: .* OUTLET is not set.* \$\$\{OUTLET\}"):
        entry_with(tmp_path, flash=["sh", "-c", "pdu ${OUTLET}"])


@pytest.mark.parametrize(
    ("written", "meant"),
    [("ci:word@rack:22", "ci@rack:22"), ("ssh://ci@rack:22", "ssh://ci@rack:22"), ("ci@[::1]", "ci@[::1]")],
)
def test_an_ssh_destination_loses_only_a_password(tmp_path, written, meant):
    assert entry_with(tmp_path, ssh=written).ssh == meant


@pytest.mark.parametrize("seed", range(50))
def test_no_secret_comes_back(seed):
    rng = random.Random(seed)
    word = "Zq" + "".join(rng.choices(string.printable + "äß", k=rng.randrange(20))) + "9X"
    variable = Redactor(with_parts([(word, "${WORD}")]))
    for echo in (word, repr(word), quote(word, safe=""), f"\x1b[1m{word}\x1b[0m"):
        text = f"denied: {echo}."
        assert "${WORD}" in variable(text) == variable(variable(text))
        argument = rng.choice(["{}", "--password={}", "-p{}", "http://admin:{}@pdu/"]).format(word)
        for shown in (variable(text), Redactor().output_of(["tool", argument], text)):
            assert shown.startswith("denied: ")
            assert "Zq" not in shown
            assert "9X" not in shown
