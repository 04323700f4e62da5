import struct

import pytest
from ethosu.vela.api import NpuAccelerator, npu_create_driver_payload

from hilt.targets.ethosu.npu import NPUS
from hilt.targets.ethosu.payload import StreamError, parse_payload


@pytest.mark.parametrize("npu", [npu for npu in NPUS if npu.family != "u85"], ids=lambda npu: npu.name)
def test_reads_what_vela_writes(npu):
    words = list(range(70_000))
    data = npu_create_driver_payload(words, NpuAccelerator[f"Ethos_{npu.family.upper()}_{npu.macs}"])
    payload = parse_payload(data)
    assert (payload.npu, payload.stream) == (npu, struct.pack("<70000I", *words))


def test_every_truncation_is_an_error():
    data = npu_create_driver_payload([1, 2, 3], NpuAccelerator.Ethos_U55_128)
    for length in range(len(data)):
        with pytest.raises(StreamError, match="driver payload"):
            parse_payload(data[:length])


@pytest.mark.parametrize(("data", "reason"), [(b"COP2", "--cop-format"), (b"COP1\3\0\0\0", "action 3")])
def test_other_containers(data, reason):
    with pytest.raises(StreamError, match=reason):
        parse_payload(data)
