"""The user's runners, for where Arm's prebuilt ones do not serve.

`build` makes one with ExecuTorch's convention for QEMU. The FVP's stand-in cannot run a Cortex-M55's code, so
`act` plays the runner there, with the log lines of the evaluation kit's and of ExecuTorch's sources. For its
arithmetic it asks hilt's engine `model`, as a user would.
"""

import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

CYCLES, READ_BEATS = 654_321, 4_242
"""What `act` prints. They are no measurement."""

_LAYOUT = """SECTIONS {
    .text 0x10000000 : { KEEP(*(.vectors)) *(.text*) *(.rodata*) }
    .bss 0x30000000 (NOLOAD) : { *(.bss*) }
}"""


def build(folder, *defined):
    (layout := folder / "runner.ld").write_text(_LAYOUT)
    elf = folder / "executor runner.elf"
    command = ["arm-none-eabi-gcc", "-mcpu=cortex-m33", "-O1", "-nostdlib", "-ffreestanding", "-e", "start"]
    command += [*(f"-D{name}" for name in defined), "-T", layout, "-o", elf]
    subprocess.run([*command, Path(__file__).with_name("executor_runner.c")], check=True, timeout=60)
    return elf


def script(folder, runtime, quirk="none"):
    """An ELF's header, and what `act` is to do. `runtime` is "ethos-u" or "EthosUBackend"."""
    header = b"\x7fELF\1\1\1".ljust(16, b"\0") + b"\2\0\x28\0"
    (path := folder / "a=b@c.axf").write_bytes(header + f"{runtime}\0 acted with {quirk}".encode())
    return path


def quirk_of(elf):
    """None for any other ELF."""
    found = re.search(rb"acted with (\w+)$", elf.read_bytes())
    return found and found[1].decode()


def act(elf, platform, settings, loads, dumps):
    """`loads` and `dumps` are the values of --data and --dump."""
    quirk, is_320 = quirk_of(elf), "320" in platform
    if settings.get("uart0.out_file", "").strip("'") != "-" or quirk == "silent":
        time.sleep(600)
    if settings.get("cpu0.semihosting-enable") == "1":
        _executor_runner(platform, settings, quirk, is_320)
        return
    memory = {int(at, 16): Path(name).read_bytes() for name, at in (each.split("@") for each in loads)}
    suffix = "pte" if b"EthosUBackend" in elf.read_bytes() else "tflite"
    outputs = _inference_runner(platform, memory, suffix, quirk, is_320)
    print("INFO - program terminating...\n\x04", flush=True)
    if settings.get("uart0.shutdown_on_eot") != "1":
        time.sleep(600)
    for dump in dumps:
        cpu, name, address, size = re.fullmatch(r"([\w.]+)=(.+)@Memory:(0x\w+),(\w+)", dump).groups()
        if cpu != "mps4_board.subsystem." * is_320 + "cpu0":
            sys.exit(f"Error: no instance {cpu}")
        data = outputs if int(address, 16) == 0x9300_0000 else b""
        Path(name).write_bytes(data.ljust(int(size, 0), b"\xcf")[: int(size, 0)])
    print("Info: /OSCI/SystemC: Simulation stopped by user.")


def _inference_runner(platform, memory, suffix, quirk, is_320):
    print("INFO - Processor internal clock: 25000000Hz", flush=True)
    if quirk == "hang":
        time.sleep(600)
    if quirk == "small_arena":
        print("TFLM - Failed to resize buffer. Requested: 2400, available 1024, missing: 1376")
        print("ERROR - tensor allocation failed!\nERROR - Failed to initialise model")
        return b""
    outputs = _computed(platform, memory[0x9000_0000], suffix, memory[0x9200_0000], quirk)
    port = "ETHOSU_PMU_SRAM" if is_320 else "AXI0"
    print(f"INFO - Profile for Inference:\nINFO - NPU ACTIVE: {CYCLES - 21} cycles")
    print(f"INFO - NPU {port}_RD_DATA_BEAT_RECEIVED: {READ_BEATS} beats")
    print(f"INFO - NPU IDLE: 21 cycles\nINFO - NPU TOTAL: {CYCLES} cycles")
    if quirk != "static":
        print(
            f"INFO - {len(outputs)} output tensor/s worth {sum(map(len, outputs))} bytes copied to 0x93000000"
        )
    print("INFO - Inference completed.")
    return b"".join(outputs)


def _executor_runner(platform, settings, quirk, is_320):
    def log(text, level="I"):
        print(f"{level} [executorch:arm_executor_runner.cpp:1 main()] {text}", flush=True)

    if (settings.get("cpu0.semihosting-stack_base"), settings.get("cpu0.semihosting-heap_limit")) != (
        "0",
        "0",
    ):
        print("Hard fault. irq=-13, pc=0x10000000")
        return
    folder = Path(settings["cpu0.semihosting-cwd"])
    words = shlex.split(settings["cpu0.semihosting-cmd_line"].strip("'")[:256])
    pairs = list(zip(words[1::2], words[2::2], strict=True))
    log("Running executor with parameter:")
    inputs = b"".join((folder / name).read_bytes() for flag, name in pairs if flag == "-i")
    outputs = _computed(platform, (folder / dict(pairs)["-m"]).read_bytes(), "pte", inputs, quirk)
    ports = ["SRAM_RD", "SRAM_WR", "EXT_RD"] if is_320 else ["AXI0_RD", "AXI1_RD", "AXI0_WR"]
    events = [f"{port}_DATA_BEAT_{'RECEIVED' if 'RD' in port else 'WRITTEN'}" for port in ports]
    log(f"ethosu_pmu_cycle_cntr : {2 * CYCLES} ({CYCLES}.00 per inference)")
    for number in range(3):
        log(f"ethosu_pmu_cntr{number} : {2 * (READ_BEATS + number)} ({READ_BEATS + number}.00 per inference)")
    log(f"Ethos-U PMU Events:[{', '.join(f'ETHOSU_PMU_{event}' for event in events)}]")
    for number, data in enumerate(outputs):
        (folder / f"{dict(pairs)['-o']}-{number}.bin").write_bytes(data)
    log("Program complete, exiting.")


def _computed(platform, model, suffix, data, quirk):
    import numpy as np

    from hilt.harness import connect
    from hilt.passes.frontends.load import load

    (path := Path(f"acted.{suffix}")).write_bytes(model)
    inputs = []
    for spec in load(path).inputs:
        inputs.append(np.frombuffer(data, spec.dtype, int(np.prod(spec.shape))).reshape(spec.shape))
        data = data[inputs[-1].nbytes :]
    with connect(f"{platform}:model") as target:
        outputs = target.run(path, *inputs)
    return [(x[..., ::-1] if quirk == "wrong" else x).tobytes() for x in outputs]
