import pytest
from PIL import Image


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
