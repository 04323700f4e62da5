"""The benchmark that `ci/benchmark` runs. docs/performance.md gives its method."""
