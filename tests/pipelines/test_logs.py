import logging
import re
import subprocess
import sys

import pytest

from pipelines import count_archive, storage
from pipelines.logs import logging_to
from tests.support.data import REPOSITORY
from tests.support.footage import write_photo

STAMPED = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d[+-]\d{4} (DEBUG|INFO|WARNING) +\S.*"


@pytest.fixture
def archive(tmp_path):
    write_photo(tmp_path / "in/good.jpg")
    for number in range(7):
        (tmp_path / f"in/{number}\n\x1b[2J.jpg").write_bytes(b"?")
    return tmp_path / "in"


def nightly(*arguments):
    command = [sys.executable, REPOSITORY / "jobs/count_nightly.py", *arguments, "--settle", "0s"]
    return subprocess.run(command, capture_output=True).returncode


def logs_in(folder):
    files = storage.walk(f"{folder}/count-logs")
    return [storage.filesystem(file.url).cat_file(file.url).decode() for file in files]


def test_each_step_is_shown_only_on_request(archive, run, toy_model, tmp_path):
    loud, quiet = (
        run("count", archive, "--model", toy_model, "--out", tmp_path / n, *v) for n, v in (("a", ["-v"]), ("b", []))
    )
    assert quiet.err == ""
    assert all(re.fullmatch(STAMPED, line) and line.isprintable() for line in loud.err.splitlines())
    assert all(step in loud.err for step in ("Planned: 8 files", "Counting 8 frames", "Committed 8 rows"))
    assert "Planned: 1 files" in run("-v", "count", archive / "good.jpg", "--model", toy_model).err


def test_a_command_within_a_command_logs_each_line_once(capsys):
    with logging_to(verbose=False), logging_to(verbose=False):
        logging.getLogger("pipelines.train").info("Training")
    assert capsys.readouterr().err == "Training\n"


def test_a_nightly_count_keeps_a_log_that_names_every_failure(archive, toy_model, place):
    assert nightly(archive, "--out", f"{place.url}/results", "--model", toy_model) == 3
    (log,) = logs_in(f"{place.url}/results")
    assert all(re.fullmatch(STAMPED, line) for line in log.splitlines())
    assert all(f"Failed: {archive}/{number}\\n" in log for number in range(7))
    assert "8 files: 1 counted, 0 partial, 7 failed" in log
    assert "Did not finish" not in log


def test_a_night_that_fails_leaves_its_cause_and_no_log_is_taken_for_footage(archive, toy_model):
    count_archive(archive, out := archive / "results", toy_model)
    assert nightly(archive, "--out", out, "--cameras", "gone.yaml") == 2
    (log,) = logs_in(out)
    assert "Did not finish: the cameras file gone.yaml does not exist" in log
    assert count_archive(archive, out, toy_model).files.total == 8
