import subprocess
import sys

import pytest

from tests.support.footage import write_photo

MISTAKES = {
    "count nowhere": "does not exist",
    "count empty": "nothing to count",
    "count *.png": "no file matches",
    "count notes.txt": "list of sources",
    "count ftp://host/a.jpg": "only local paths and s3",
    "count in --model nope": "unknown model",
    "count in --model missing.safetensors": "cannot read the model",
    "count in --model fake.safetensors": "not a cpnet weights file",
    "count in --model models:/nope/1": "not in the registry",
    "count in --model models:/nope@champion": "not in the registry",
    "count in --model models:/nope": "not of the form",
    "count in --every soon": "not a duration",
    "count in --every 0": "under the limit",
    "count in --since 10/01/2025": "not a time",
    "count in --since 2025-02-01 --until 2025-01-01": "is not before",
    "count in --cameras nope.yaml": "does not exist",
    "count in --out notes.txt": "cannot keep results",
    "count in --out=": "--out DIR",
    "count in empty": "nothing to count",
    "count in --modle x": "No such option",
    "count": "Missing argument",
    "cuont": "No such command",
    "results empty": "holds no results",
    "results empty --to x.xlsx": ".csv or .parquet",
    "prepare nowhere --out x": "does not exist",
    "prepare in --out x": "not a labelled data set",
    "prepare in --out x --format kitti": "unknown format",
    "prepare in --out notes.txt": "is a file",
    "train nowhere": "does not exist",
    "train in --recipe best": "no recipe",
    "train in --minutes 0": "above zero",
    "train in --register a/b": "cannot be a model's name",
    "evaluate in --split dev": "unknown split",
    "demo in": "is in use",
}


@pytest.mark.parametrize("command", MISTAKES)
def test_a_mistake_gets_one_line_and_status_2(command, run, tmp_path, monkeypatch, toy_model):
    monkeypatch.chdir(tmp_path)
    write_photo(tmp_path / "in/a.jpg")
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.txt").write_text("buy milk\n")
    (tmp_path / "fake.safetensors").write_text("hello")
    name, *arguments = command.split()
    outcome = run(name, *(["--model", toy_model] if name == "count" else []), *arguments)
    assert (outcome.status, outcome.out) == (2, "")
    (line,) = outcome.err.splitlines()
    assert MISTAKES[command] in line


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [("--help", ["numpy", "torch"]), ("count {photo} --model {model} --out {out}", ["ray", "mlflow", "av"])],
)
def test_small_jobs_do_not_wait_for_large_libraries(arguments, unwanted, tmp_path, toy_model):
    script = "import atexit, sys, pipelines.cli as c; atexit.register(lambda: print(*sys.modules)); c.main()"
    words = arguments.format(photo=write_photo(tmp_path / "a.jpg"), model=toy_model, out=tmp_path / "out").split()
    printed = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True, check=True)
    assert not set(unwanted) & set(printed.stdout.splitlines()[-1].split())


def test_results_are_not_written_where_ray_will_delete_them(run, tmp_path):
    out = tmp_path / "runtime_resources/working_dir_files/package/results"
    refused = run("count", tmp_path, "--out", out)
    assert refused.status == 2
    assert "which Ray deletes" in refused.err
