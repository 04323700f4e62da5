import importlib.util
import subprocess
import sys
import zipfile

import onnx
import pytest

from hilt.passes.base.errors import ConfigError, InputError
from hilt.passes.frontends import files
from hilt.passes.frontends.load import load
from support.onnx_files import parse


@pytest.mark.parametrize("suffix", [".onnx", ".pt2", ".tflite", ".TOSA"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"some words that are no model", "export"),
    ],
)
def test_wrong_content(tmp_path, suffix, content, message):
    path = tmp_path / f"model{suffix}"
    path.write_bytes(content)
    with pytest.raises(InputError, match=message):
        load(path)


@pytest.mark.parametrize(
    ("name", "message"),
    [("m.onnx", r"rename it to \*.tflite"), ("m.pth", "torch.export.save"), ("m.h5", "no suffix that")],
)
def test_wrong_name(tmp_path, name, message):
    (tmp_path / name).write_bytes(b"\x1c\0\0\0TFL3" + bytes(40))
    with pytest.raises(InputError, match=message):
        load(tmp_path / name)


def test_not_a_file(tmp_path):
    for model, message in (
        (tmp_path, "folder"),
        (tmp_path / "m.onnx", "not exist"),
        ({}, "dict is not a model"),
    ):
        with pytest.raises(InputError, match=message):
            load(model)


def test_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_MODEL_BYTES", 9)
    (tmp_path / "m.onnx").write_bytes(bytes(10))
    with pytest.raises(InputError, match="limit"):
        load(tmp_path / "m.onnx")


def test_missing_torch_names_the_extra(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "m.pt2", "w") as archive:
        archive.writestr("m/archive_format", "pt2")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=r"'torch' extra.*pip install torch"):
        load(tmp_path / "m.pt2")


def test_onnx_models_do_not_import_torch(tmp_path):
    onnx.save(parse("g (float[3] x) => (float[3] y) { y = Relu(x) }"), tmp_path / "m.onnx")
    script = """if True:
        import sys
        from hilt.passes.frontends import inputs, load
        source = load.load(sys.argv[1])
        arrays = inputs.conform_inputs(source, [[1.0, 2.0, 3.0]])
        source.import_graph(arrays), source.run(arrays)
        assert "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script, tmp_path / "m.onnx"], check=True, timeout=120)
