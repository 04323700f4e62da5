"""The pytest plugin, one module for each of its jobs.

Every suite in the environment loads these, so they import nothing heavy and say nothing unless used.
"""

# Each comes after those that it imports, or pytest warns that it is too late to rewrite their asserts.
_MODULES = [
    "targets",
    "lab_news",
    "loans",
    "timeouts",
    "cache",
    "records",
    "fixture",
    "markers",
    "baselines",
    "junit",
    "summary",
    "bundles",
    "case_files",
    "report",
    "terminal",
]

pytest_plugins = [f"{__name__}.{module}" for module in _MODULES]
