"""A quick form of check_install.sh, which borrows this environment's dependencies."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.data import REPOSITORY
from tests.support.footage import write_photo


@pytest.mark.slow
def test_the_built_package_counts_and_reports_outside_the_checkout(tmp_path):
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", REPOSITORY]
    subprocess.run(install, check=True, capture_output=True)
    options = {"env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}, "cwd": tmp_path, "text": True}

    def python(*arguments):
        return subprocess.check_output([sys.executable, *arguments], **options)

    assert python("-c", "import cpnet, pipelines; print(cpnet.__file__, pipelines.__file__)").count(str(tmp_path)) == 2
    for model in ("cpnet", "cpnet-lite", "cpnet-large"):
        photo = write_photo(tmp_path / f"gate/{model}.jpg", taken="2025:01:10 08:00:00")
        summary = python("-m", "pipelines.cli", "count", photo, "--model", model, "--out", "results", "--json")
        assert json.loads(summary)["counted"] == 1
    python("-m", "pipelines.cli", "report", "results")
    assert "function drawLines" in (tmp_path / "results/report.html").read_text()
