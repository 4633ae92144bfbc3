import os
import time

import av
import numpy as np
import pytest
from PIL import Image

from cpnet.maps.blurring import with_heads_blurred
from cpnet.maps.density import Kernel, density_map
from tests.support.cameras import CAMERAS_FILE, write_day

DAY_S = 86400


@pytest.fixture
def counted(count, tmp_path):
    write_day(tmp_path / "in/gate", range(8))

    def counted(*options, settings=""):
        (tmp_path / "c.yaml").write_text(CAMERAS_FILE + settings)
        count(tmp_path / "in", "--cameras", tmp_path / "c.yaml", *options)

    return counted


def test_a_lone_head_and_a_crowd_lose_their_detail_and_the_rest_keeps_it():
    noise = np.random.default_rng(0).integers(0, 255, (768, 1024, 3), np.uint8)
    heads = np.array([(200, 200), *((x, y) for x in range(600, 900, 15) for y in range(400, 700, 15))], np.float32)
    blurred = np.asarray(with_heads_blurred(Image.fromarray(noise), density_map(heads, 1024, 768, Kernel())))
    assert blurred[170:230, 170:230].std() < 5 and blurred[400:700, 600:900].std() < 15
    assert (blurred[500:, :400] == noise[500:, :400]).all()


def test_heatmaps_blur_heads_unless_told_not_to_also_those_that_are_excluded(run, toy_model, tmp_path):
    write_day(tmp_path / "in/gate", [0], poster=True)
    (tmp_path / "c.yaml").write_text(CAMERAS_FILE + "    exclude: {poster: [[160, 0], [256, 0], [256, 80], [160, 80]]}")

    def sharpness(*options):
        run(
            "count",
            tmp_path / "in",
            "--cameras",
            tmp_path / "c.yaml",
            "--model",
            toy_model,
            "--heatmaps",
            tmp_path / "maps",
            *options,
        )
        poster = np.asarray(Image.open(next(tmp_path.glob("maps/*.jpg"))).convert("L"), float)[:70, 170:]
        return np.square(np.diff(poster)).mean()

    assert sharpness() < sharpness("--no-blur") / 4


def test_a_clip_has_each_counted_frame_and_turns_red_over_the_limit(counted, count, run, toy_model, tmp_path):
    counted()

    def clip(until, to="a.mp4"):
        period = ("--since", "2025-01-10T00:30", "--until", until)
        return run("clip", count.out, "--camera", "gate", *period, "--to", tmp_path / to, "--model", toy_model)

    assert clip("2025-01-10T03:30").status == 0
    with av.open(tmp_path / "a.mp4") as video:
        frames = [frame.to_ndarray(format="rgb24").astype(int) for frame in video.decode(video=0)]
    captions = [frame[-120:-92] for frame in frames]
    is_red = [(own[..., 0] - own[..., 2]).clip(0).sum() > own[..., 2].sum() / 2 for own in captions]
    assert is_red == [row["count"] > 20 for row in count.rows()[1:7]] and any(is_red)
    assert frames[0][:960, 632:644, 2].max(axis=1).mean() - frames[0][:960, 632:644, 0].min(axis=1).mean() > 150
    assert [clip("2025-01-10T00:31", "a.gif").status, clip("2025-01-10T00:29").status] == [2, 2]
    (tmp_path / "in/gate/2025-01-10_01.00.00.jpg").unlink()
    assert ((outcome := clip("2025-01-10T03:30")).status, "1 more is gone" in outcome.out) == (3, True)


@pytest.mark.parametrize("is_stated", [False, True])
def test_kept_pictures_expire_but_older_releases_only_on_request(counted, count, monkeypatch, is_stated):
    counted("--keep-peaks")
    old, *new = sorted(count.out.glob("peaks/gate/*.jpg"))
    (own := count.out / "peaks/gate/mine.jpg").write_bytes(b"")
    for path in (old, own):
        os.utime(path, (0, time.time() - 400 * DAY_S))
    now = time.time()

    def left_after(days, settings=""):
        monkeypatch.setattr("pipelines.results.peaks.time", type("Clock", (), {"time": lambda: now + days * DAY_S}))
        counted(settings=settings)
        return set(count.out.glob("peaks/gate/*.jpg"))

    assert new and left_after(29) == {old, own, *new}
    if is_stated:
        assert left_after(29, "keep_pictures: 100d") == left_after(99) == {own, *new}
    assert left_after(101) == ({own} if is_stated else {own, old})


def test_a_clip_marks_frames_that_were_written_over(counted, count, run, toy_model, tmp_path):
    counted("--max-side", 200)
    write_day(tmp_path / "in/gate", [1], view=3)
    period = ("--since", "2025-01-10T00:00", "--until", "2025-01-10T02:00")
    run("clip", count.out, "--camera", "gate", *period, "--to", tmp_path / "a.mp4", "--model", toy_model)
    with av.open(tmp_path / "a.mp4") as video:
        has_text = [frame.to_ndarray(format="gray")[30:120, 100:500].min() < 40 for frame in video.decode(video=0)]
    assert has_text == [False, True, False, False]
