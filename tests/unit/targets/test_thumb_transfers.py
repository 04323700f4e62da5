"""The encodings come from GNU's assembler."""

import shutil
import subprocess

import pytest

from hilt.targets.platforms.corstone.qemu.runner.thumb import transfer_of

TRANSFERS = {
    "ldr r5, [r1, #8]": (5,),
    "str r2, [r3, r4]": (2,),
    "ldr r6, [r3, r4]": (6,),
    "str r9, [r1, #0x380]": (9,),
    "ldr lr, [r1, r2, lsl #2]": (14,),
    "str r1, [r8], #4": (1,),
    "ldr r10, [r8, #-4]!": (10,),
    "ldrd r7, r2, [r0, #16]": (7, 2),
    "strd r3, r11, [r0], #8": (3, 11),
    "stmia r0!, {r1, r4}": (1, 4),
    "ldmia r9, {r0, r8, r12}": (0, 8, 12),
    "stmdb r2!, {r3, r9}": (3, 9),
}
OTHERS = "ldrb r0, [r1]; strh r0, [r1, r2]; ldrsb r0, [r1, r2]; ldrh r9, [r1]; ldrex r0, [r1]; vstr s0, [r1]"


@pytest.mark.skipif(not shutil.which("arm-none-eabi-as"), reason="arm-none-eabi-as is not installed")
def test_each_word_has_its_register(tmp_path):
    lines = [*TRANSFERS, *OTHERS.split("; ")]
    text = ".syntax unified\n.thumb\n" + "".join(f"{line}\n.balign 4\n" for line in lines)
    assemble = ["arm-none-eabi-as", "-mcpu=cortex-m33", "-mfpu=fpv5-d16", "-o", tmp_path / "a.o"]
    subprocess.run(assemble, input=text, text=True, check=True, timeout=60)
    subprocess.run(["arm-none-eabi-objcopy", "-Obinary", tmp_path / "a.o"], check=True, timeout=60)
    code = (tmp_path / "a.o").read_bytes()
    found = {line: transfer_of(code[4 * n : 4 * n + 4]) for n, line in enumerate(lines)}
    assert found == dict.fromkeys(lines) | {x: (x.startswith("ld"), each) for x, each in TRANSFERS.items()}
