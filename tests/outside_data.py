"""Public data that the project does not carry. `EGOPT_TEST_DATA` names a folder with it."""

import os
from pathlib import Path

import pytest


def outside(relative: str) -> Path:
    folder = os.environ.get("EGOPT_TEST_DATA")
    if not folder or not Path(folder, relative).exists():
        pytest.skip(f"it needs {relative} in the folder that EGOPT_TEST_DATA names")
    return Path(folder, relative)
