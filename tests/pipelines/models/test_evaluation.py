import pytest
from PIL import Image

from tests.support.footage import write_photo


def test_evaluate_breaks_errors_down_and_pictures_the_worst(run, toy_data, toy_model, tmp_path):
    (scores,) = run("evaluate", toy_data, "--model", toy_model, "--worst", tmp_path, "--json").rows
    assert sum(band["images"] * band["bias"] for band in scores["crowd_sizes"].values()) == pytest.approx(
        8 * scores["bias"]
    )
    errors = [abs(image["counted"] - image["labelled"]) for image in scores["worst"]]
    assert errors == sorted(errors, reverse=True)
    first = min(tmp_path.iterdir())
    assert first.name.startswith(f"01_labelled_{scores['worst'][0]['labelled']}_")
    assert Image.open(first).size == (3 * 160, 120)


@pytest.mark.parametrize(
    ("folders", "cameras"),
    [
        (["north/cam1", "south/cam1", "south/cam2"], {"north/cam1", "south/cam1", "cam2"}),
        (["2026-03-01/cam1", "2026-03-02/cam1"], {"cam1"}),
        (["cam1", "annex/cam1"], {"cam1", "annex/cam1"}),
    ],
)
def test_cameras_of_one_name_at_different_sites_are_scored_apart(run, toy_model, tmp_path, folders, cameras):
    for number, folder in enumerate(folders):
        write_photo(tmp_path / f"site/{folder}/{number}.jpg", number)
    rows = [f"{folder}/{number}.jpg,3" for number, folder in enumerate(folders)]
    (tmp_path / "site/counts.csv").write_text("\n".join(["image,count", *rows]))
    (scores,) = run("evaluate", tmp_path / "site", "--model", toy_model, "--json").rows
    assert scores["cameras"].keys() == cameras


def test_a_csv_names_the_camera_whatever_the_files_are_called(run, toy_model, tmp_path):
    for people, name in enumerate("ab", start=5):
        write_photo(tmp_path / f"frames/site__2025-01-01__{name}.jpg", people)
    rows = "image,count,camera\nsite__2025-01-01__a.jpg,5,gate\nsite__2025-01-01__b.jpg,6,hall\n"
    (tmp_path / "frames/counts.csv").write_text(rows)
    (tmp_path / "cameras.yaml").write_text("cameras:\n  hall:\n    model: cpnet-large\n")
    outcome = run(
        "evaluate", tmp_path / "frames", "--model", toy_model, "--cameras", tmp_path / "cameras.yaml", "--json"
    )
    assert sorted(outcome.rows[0]["cameras"]) == ["gate", "hall"]
    assert "some cameras count with cpnet-large" in outcome.err


def test_folders_of_one_name_are_scored_apart(run, toy_model, tmp_path):
    folders = [tmp_path / site / "frames" for site in ("north", "south")]
    for people, folder in enumerate(folders, start=5):
        write_photo(folder / "a.jpg", people)
        (folder / "counts.csv").write_text(f"image,count\na.jpg,{people}\n")
    assert len(run("evaluate", *folders, "--model", toy_model, "--json").rows[0]["datasets"]) == 2
