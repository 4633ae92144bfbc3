"""Real data sets, which are not part of the repository."""

import os
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
ROOT = Path(os.environ.get("CPNET_TEST_DATA") or REPOSITORY.parent / "shared" / "data")


def real_data(*parts):
    if not (path := ROOT.joinpath(*parts)).exists():
        pytest.skip(f"{'/'.join(parts)} is not under CPNET_TEST_DATA")
    return path
