"""What each release stored, kept under fixtures/ as it wrote it, must open whole."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import mlflow
import pytest
from deltalake import DeltaTable
from safetensors import safe_open

import cpnet
from cpnet.cameras.origin import find_origin
from pipelines.count.job import Footage, Job, Model, Output
from pipelines.datasets.preparation import load_labelled
from pipelines.models import registry
from pipelines.results.table import CountsTable


class Stored(NamedTuple):
    weights_format: int
    heads: int
    """In the prepared data."""
    registered_count: float
    """Of photo.jpg, as that release counted it with the registered model."""


STORED = {"0.1.0": Stored(1, 116, 30.29673), "0.2.0": Stored(2, 122, 32.21514), "0.3.0": Stored(2, 122, 32.21514)}
REGISTRY_HOME = "file:///var/lib/cpnet"


@pytest.fixture(params=sorted(Path(__file__).with_name("fixtures").iterdir()), ids=lambda path: path.name)
def release(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / request.param.name)


def stored_rows(release):
    added = dict.fromkeys(("low", "high", "profile"))
    return [added | json.loads(line) for line in (release / "results.jsonl").read_text().splitlines()]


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


def test_stored_density_maps_give_the_stored_zones_again(release, run):
    def zone_counts(rows):
        return [zone["count"] for row in rows for zone in row["zones"]]

    results = release / "results"
    assert run("rezone", results, "--cameras", results / "last-used-cameras.yaml").status == 0
    redrawn = zone_counts(run("results", results, "--json").rows)
    assert len(redrawn) == 2
    assert redrawn == pytest.approx(zone_counts(stored_rows(release)), rel=0.01)


def test_weights_carry_a_version_and_count_as_they_did(release):
    with safe_open(release / "toy.safetensors", "np") as file:
        assert json.loads(file.metadata()["cpnet"])["format"] == STORED[release.name].weights_format
    then = stored_rows(release)[1]["count"]
    for exact, tolerance in ((True, 1e-5), (False, 0.03)):
        now = cpnet.load(release / "toy.safetensors", exact=exact)(release / "photo.jpg").count
        assert now == pytest.approx(then, rel=tolerance)


def test_prepared_data_keeps_its_images_and_labels(release):
    examples = load_labelled([str(release / "prepared")]).examples
    assert (len(examples), sum(len(example.points_xy) for example in examples)) == (4, STORED[release.name].heads)
    assert all(example.pixels().shape == (example.height, example.width, 3) for example in examples)


def test_a_registered_model_is_found_by_its_alias_and_loads_in_mlflow(release, monkeypatch):
    shutil.unpack_archive(release / "registry.tar.xz", release / "home")
    # MLflow stores absolute paths, so the home that was moved here must be told.
    with closing(sqlite3.connect(release / "home/mlflow.db", autocommit=True)) as database:
        for table, column in (("logged_models", "artifact_location"), ("model_versions", "storage_location")):
            moved = (REGISTRY_HOME, (release / "home").as_uri())
            database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", moved)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{release}/home/mlflow.db")
    photo, then = (release / "photo.jpg").read_bytes(), STORED[release.name].registered_count
    weights = registry.resolve("models:/toy@champion")
    assert weights.name == "models:/toy/1"
    assert cpnet.Counter(weights, exact=True)(photo).count == pytest.approx(then, rel=1e-5)
    served = mlflow.pyfunc.load_model("models:/toy@champion").predict({"image": [photo]})
    assert served["count"][0] == pytest.approx(then, rel=0.03)


@pytest.mark.parametrize("release", [Path(__file__).with_name("fixtures") / "0.3.0"], indirect=True)
def test_stored_hashes_of_settings_are_still_those_of_the_same_settings(release):
    """Or `--recount` would count a whole archive again."""
    footage = Footage.select("/footage", cameras=release / "results/last-used-cameras.yaml")
    output = Output("results", points=True, keep_density=True)
    job, _ = Job(footage, output).with_model(Model(release / "toy.safetensors", exact=True))
    rows = list(CountsTable.open(release / "results").rows("status <> 'empty'"))
    assert len({row["settings"] for row in rows}) == 2
    for row in rows:
        origin = find_origin(footage.cameras, row["file"], "/footage")
        assert (job.is_current(row["settings"], origin, row["file"]), job.model.name) == (True, row["model"])
        assert row["feed"] in (None, origin.feed)
    assert job.renamed_hashes["e9127c006009"] == job.settings_hash(footage.cameras.default, "a.tar")


def test_stored_rows_follow_their_photo_without_being_counted_again(release, run):
    (moved := release / "moved/gate/2025-01-10").mkdir(parents=True)
    before = stored_rows(release)[1]
    shutil.copy(release / "photo.jpg", target := moved / Path(before["source"]).name)
    outcome = run("count", release / "moved", "--model", release / "toy.safetensors", "--out", release / "results")
    assert "0 frames counted" in outcome.out
    rows = run("results", release / "results", "--json").rows
    assert (len(rows), before | {"source": str(target)} in rows) == (len(stored_rows(release)), True)
