import json

import numpy as np
import pytest

from pipelines.datasets.preparation import load_labelled
from tests.support.footage import crowd_frames, write_photo, write_video


def test_sampled_frames_are_varied_and_come_back_through_either_tool(run, tmp_path, toy_model):
    crowds = crowd_frames(lambda second: second % 50)
    write_video(tmp_path / "in/north gate/a.mp4", 300, 1, draw=crowds, created="2025-01-10T08:00:00Z")
    write_video(tmp_path / "in/dark/a.mp4", 300, 1, draw=lambda second: crowds(second) * 0)
    for number in range(20):
        write_photo(tmp_path / f"in/still/{number}.jpg", 10 if number else 40)
    arguments = ("sample", tmp_path / "in", "--out", out := tmp_path / "out", "-n", 12, "--model", toy_model)
    assert run(*arguments).status == 0
    names = [path.name for path in (out / "images").iterdir()]
    assert [sum(name.startswith(camera) for name in names) for camera in ("north", "still", "dark")] == [10, 2, 0]
    assert "in use" in run(*arguments).err
    tasks = json.loads((out / "model-labelled.label-studio.json").read_text())
    (out / "studio.json").write_text(json.dumps([task | {"annotations": task["predictions"]} for task in tasks]))
    (out / "model-labelled.cvat.xml").rename(out / "corrected.xml")
    by_cvat, by_studio = (load_labelled([str(out / name)]).examples for name in ("corrected.xml", "studio.json"))
    assert len(by_cvat) == 12
    assert len({example.scene for example in by_cvat[:10]}) == 1
    for first, second in zip(by_cvat, by_studio, strict=True):
        assert np.allclose(first.points_xy, second.points_xy, atol=0.01)
    assert sorted(example.count for example in by_cvat[10:]) == pytest.approx([10, 40], rel=0.3)
