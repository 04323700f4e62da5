"""The benchmark that `ci/benchmark` runs. docs/performance.md gives its main figures and their method.

Beyond what that page says:

- Both tools inherit the same thread settings, and the benchmark compares the hashes of their models and data.
- Each of hilt's processes holds one timed run. Its disk cache is on, so that the writes count, and empty. The
  peer repeats a small case in one process, so whatever it caches counts in its favour.
- A module that is still imported during a timed run is named in the output.
- Memory is judged by the sum of each process's peak RSS, imports included. That is the strictest of the three
  figures for hilt, since its two processes need not peak together, and shared libraries count twice. The
  other two are sampled every 50 ms.
- Both tools must give Vela the same NPU, system and memory mode, and leave no operator to the CPU.
- A suite's time is taken less that of its first five tests, so that start-up does not hide growth.
"""
