import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def test_data():
    """The folder of other people's models and golden vectors, which the project does not ship."""
    folder = os.environ.get("HILT_TEST_DATA")
    if not folder:
        pytest.skip("HILT_TEST_DATA is not set")
    return Path(folder)
