"""What earlier releases stored, kept under fixtures/ as they wrote it, must open whole."""

import json
import shutil
from pathlib import Path

import pytest
from deltalake import DeltaTable
from safetensors import safe_open

import cpnet
from pipelines.prepare import load_labelled


@pytest.fixture(params=sorted(Path(__file__).with_name("fixtures").iterdir()), ids=lambda path: path.name)
def release(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "release")


def stored_rows(release):
    return [json.loads(line) for line in (release / "results.jsonl").read_text().splitlines()]


def test_results_carry_a_version_and_read_report_and_grow(release, run):
    results = release / "results"
    assert json.loads(DeltaTable(results / "counts.delta").metadata().description) == {"cpnet_format": 1}
    assert run("results", results, "--json").rows == stored_rows(release)
    assert run("report", results).status == 0
    assert "gate" in (results / "report.html").read_text()
    assert run("count", release / "photo.jpg", "--model", release / "toy.safetensors", "--out", results).status == 0
    rows = run("results", results, "--json").rows
    assert [row for row in rows if row["source"].startswith("/footage/")] == stored_rows(release)
    assert len(rows) == len(stored_rows(release)) + 1


def test_weights_carry_a_version_and_count_as_they_did(release):
    with safe_open(release / "toy.safetensors", "np") as file:
        assert json.loads(file.metadata()["cpnet"])["format"] == 1
    then = stored_rows(release)[1]["count"]
    for exact, tolerance in ((True, 1e-5), (False, 0.03)):
        now = cpnet.load(release / "toy.safetensors", exact=exact)(release / "photo.jpg").count
        assert now == pytest.approx(then, rel=tolerance)


def test_prepared_data_keeps_its_images_and_labels(release):
    examples = load_labelled([str(release / "prepared")]).examples
    assert (len(examples), sum(len(example.points_xy) for example in examples)) == (4, 116)
    assert all(example.pixels().shape == (example.height, example.width, 3) for example in examples)
