"""Failures to make replay bundles of, and ways to edit a bundle."""

import hashlib
import json
import zipfile

import pytest

from hilt.harness import Mismatch, Tolerance, connect

TOO_STRICT = Tolerance(min_sqnr_db=90)


def mismatch_of(target, model, *inputs, lab=None, **options):
    with connect(target, lab=lab) as connected, pytest.raises(Mismatch) as caught:
        connected.check(model, *inputs, **options)
    return caught.value


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def manifest_of(path):
    def refuse(token):
        raise AssertionError(f"{token} is not JSON")

    return json.loads(members_of(path)["manifest.json"], parse_constant=refuse)


def zipped(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def edited(source, path, change=lambda manifest: None, files=None):
    """A copy whose checksums are right, so that only the later checks can refuse it."""
    manifest, files = manifest_of(source), files or {}
    manifest["files"] |= {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    change(manifest)
    return zipped(path, members_of(source) | files | {"manifest.json": json.dumps(manifest)})
