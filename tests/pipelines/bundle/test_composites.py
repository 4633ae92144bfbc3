import json
from dataclasses import replace

import numpy as np
import pytest
import scipy
from PIL import Image

from cpnet.errors import UsageError
from cpnet.media.pictures import encoded
from pipelines.bundle import composites

RED, BLUE = (250, 0, 0), (0, 0, 250)
# The category, and the top, bottom, left and right.
SEGMENTS = {
    "a person": (1, 10, 80, 10, 35),
    "a thing": (2, 10, 80, 40, 65),
    "an arm": (1, 90, 100, 10, 70),
    "someone cut by the edge": (1, 0, 70, 70, 95),
    "ground": (3, 10, 80, 100, 125),
}


@pytest.fixture
def cut_outs(tmp_path):
    photo, ids = np.zeros((2, 120, 160, 3), np.uint8)
    for number, (category, top, bottom, left, right) in enumerate(SEGMENTS.values(), 1):
        photo[top:bottom, left:right], ids[top:bottom, left:right, 1] = RED if category == 1 else BLUE, number
    for path, pixels in (("images/val/1.jpg", photo), ("annotations/panoptic_val/1.png", ids)):
        (tmp_path / path).parent.mkdir(parents=True)
        Image.fromarray(pixels).save(tmp_path / path)
    segments = [{"id": 256 * n, "category_id": own[0], "iscrowd": 0} for n, own in enumerate(SEGMENTS.values(), 1)]
    labels = {"annotations": [{"file_name": "1.png", "segments_info": segments}]}
    labels["categories"] = [{"id": n, "isthing": n < 3} for n in (1, 2, 3)]
    (tmp_path / "annotations/panoptic_val.json").write_text(json.dumps(labels))
    return composites.read_cut_outs(tmp_path)


def test_only_whole_people_and_things_are_cut_out(cut_outs):
    assert [[own.size for own in kind] for kind in cut_outs] == [[(25, 70)], [(25, 70)]]


def test_each_pasted_person_is_labelled_and_no_thing_is(cut_outs, toy_splits, monkeypatch):
    monkeypatch.setattr(composites, "PICTURES", 3)
    empty = [replace(toy_splits[0][0], image=encoded(Image.new("RGB", (64, 48), "white")))]
    made = list(composites.composites(cut_outs, empty))
    assert [own.digest for own in made] == [own.digest for own in composites.composites(cut_outs, empty)]
    for example in made:
        red, _, blue = example.pixels().astype(int).transpose(2, 0, 1)
        boxed = np.zeros(red.shape, bool)
        for left, top, right, bottom in example.boxes.corners.astype(int):
            boxed[top:bottom, left:right] = True
        assert not ((red > blue + 60) & ~scipy.ndimage.binary_dilation(boxed, iterations=3)).any()
        assert (blue > red + 60).any()
        x, y = example.points_xy.astype(int).T
        assert example.count == len(x) > 10
        assert np.mean(red[y, x] > blue[y, x]) > 0.85


def test_a_folder_without_segments_is_named(tmp_path):
    with pytest.raises(UsageError, match="holds no panoptic segments"):
        composites.read_cut_outs(tmp_path)
