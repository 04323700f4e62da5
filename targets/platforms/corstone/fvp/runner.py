"""The user's runner on an FVP, started as Arm's evaluation kit and ExecuTorch start theirs."""

import time
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from hilt.targets.engine import Connections, DeviceSpec, Fidelity
from hilt.targets.lab.process import Process
from hilt.targets.runner.boot import POLL_S, Boot, Console, Outcome
from hilt.targets.runner.engine import RunnerEngine

from ..keys import FvpEntry
from .command import FvpCommand, Parameters
from .install import cause_of_ending, environment_for, find_fvp

# Names in the boot's folder. A path could hold the "=" or "@" that these options are split at.
_ELF, _DUMP = "runner.axf", "outputs.bin"


class FvpRunner(RunnerEngine):
    lab_keys = FvpEntry
    fidelity = Fidelity.FVP

    def __init__(self, spec: DeviceSpec, connections: Connections | None = None) -> None:
        super().__init__(spec)
        self._fvp = FvpCommand(spec.label, self.npu, spec.keys(FvpEntry))
        self.counts_cycles = self._fvp.counts_cycles

    @cached_property
    def description(self) -> str:  # type: ignore[override]
        mode = "counting cycles" if self.counts_cycles else "in fast mode"
        executable = find_fvp(self.npu, self.spec.keys(FvpEntry))
        return f"{self.elf.name} on {executable or 'an FVP'}, {self.npu.name} {mode}"

    def require_tools(self) -> None:
        _ = self._fvp.executable
        super().require_tools()

    def examine(self) -> str:
        with self.spec.redactor:
            return self._fvp.examine(self._parameters(self.empty_boot(), Path()))

    def boot(self, boot: Boot, folder: Path) -> Outcome:
        (folder / _ELF).symlink_to(self.elf)
        command = self._fvp.words(Path(_ELF), self._parameters(boot, folder))
        for address, data in boot.loads.items():
            (folder / f"{address:x}.bin").write_bytes(data)
            command += ["--data", f"{address:x}.bin@{address:#x}"]
        if boot.dump:
            command += [
                "--dump",
                f"{self._fvp.subsystem}cpu0={_DUMP}@Memory:{boot.dump[0]:#x},{boot.dump[1]}",
            ]
        console = Console(boot, self.timeout_s)
        fvp = Process(command, console.log, environment=environment_for(self._fvp.executable), cwd=folder)
        try:
            # It stops itself at the runner's last byte, and only then writes the dump.
            outcome = console.watch(fvp, partial(time.sleep, POLL_S), stops_at_eot=False)
        finally:
            fvp.stop()
        if fvp.has_failed and outcome.ending:
            outcome = replace(outcome, ending=outcome.ending + cause_of_ending(fvp.last_lines()))
        return replace(outcome, dump=(folder / _DUMP).read_bytes() if (folder / _DUMP).exists() else b"")

    def _parameters(self, boot: Boot, folder: Path) -> Parameters:
        uart, cpu = f"{self._fvp.board}uart0", f"{self._fvp.subsystem}cpu0"
        values: Parameters = {
            f"{uart}.out_file": "-",
            f"{uart}.unbuffered_output": 1,
            f"{uart}.shutdown_on_eot": 1,
        }
        if not boot.arguments:
            return values
        return {
            **values,
            **self._fvp.semihosting_in(folder),
            f"{cpu}.semihosting-stack_base": 0,
            f"{cpu}.semihosting-heap_limit": 0,
            f"{cpu}.semihosting-cmd_line": f"'{' '.join(boot.arguments)}'",
        }
