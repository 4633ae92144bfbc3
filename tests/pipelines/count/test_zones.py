import shutil
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cpnet.weights import encode_weights, read_weights
from pipelines.datasets.preparation import load_labelled
from pipelines.datasets.synthetic import crowd
from pipelines.results.peaks import day_url, read_peak
from pipelines.results.table import CountsTable
from tests.support.footage import write_photo

CAMERAS = """
cameras:
  gate:
    size: [640, 480]
    roi: [[90, 50], [640, 50], [640, 480], [90, 480]]
    exclude:
      poster: [[500, 50], [640, 50], [640, 200], [500, 200]]
    zones:
      left: {polygon: [[0, 0], [301, 0], [350, 480], [0, 480]], area_m2: 20}
      right: {polygon: [[301, 0], [640, 0], [640, 480], [350, 480]]}
"""
IMAGE, HEADS = crowd(120, (320, 240), np.random.default_rng(0))
X, Y = 2 * HEADS.T
COUNTED = (X >= 90) & (Y >= 50) & ~((X > 500) & (Y < 200))
LEFT = 301 + 49 * Y / 480 > X


@pytest.fixture
def site(tmp_path):
    (tmp_path / "in/gate").mkdir(parents=True)
    IMAGE.save(tmp_path / "in/gate/a.png")
    (tmp_path / "cameras.yaml").write_text(CAMERAS)
    return tmp_path / "in", "--cameras", tmp_path / "cameras.yaml"


def test_zones_count_their_own_heads_at_any_resolution(count, site, tmp_path):
    IMAGE.resize((960, 720), Image.Resampling.LANCZOS).save(tmp_path / "in/gate/larger.png")
    count(*site, "--max-side", 320)
    for row in count.rows():
        left, right = row["zones"]
        assert left["count"] + right["count"] == pytest.approx(row["count"])
        assert (left["count"], right["count"]) == pytest.approx(
            ((COUNTED & LEFT).sum(), (COUNTED & ~LEFT).sum()), rel=0.3
        )
        assert (left["per_m2"], right["per_m2"]) == (left["count"] / 20, None)


def test_what_is_excluded_cannot_change_the_count(count, site, tmp_path):
    changed = np.array(IMAGE)
    changed[:25] = changed[:, :45] = changed[:100, 250:] = 7
    Image.fromarray(changed).save(tmp_path / "in/gate/b.png")
    count(*site)
    first, second = count.rows()
    assert first["count"] == second["count"]


def test_prepare_and_evaluate_see_what_count_sees(count, run, site, tmp_path, toy_model):
    (tmp_path / "in/labels.csv").write_text("image,x,y\n" + "".join(f"gate/a.png,{x},{y}\n" for x, y in HEADS))
    count(*site)
    assert f"{(~COUNTED).sum()} more heads were dropped" in run("prepare", *site, "--out", tmp_path / "baked").out
    run("prepare", site[0], "--out", tmp_path / "plain")
    for data in (site, [tmp_path / "baked"], [tmp_path / "plain", *site[1:]]):
        (scores,) = run("evaluate", *data, "--model", toy_model, "--json").rows
        assert scores["cameras"]["gate"]["bias"] == pytest.approx(count.rows()[0]["count"] - COUNTED.sum())
    pixels, heads_xy = load_labelled([str(tmp_path / "baked")]).examples[0].seen()
    assert pixels.shape == (216, 276, 3)
    assert np.median(pixels[heads_xy[:, 1].astype(int), heads_xy[:, 0].astype(int)]) < 60
    (tmp_path / "cameras.yaml").write_text(CAMERAS.replace("[90, 50]", "[20, 50]"))
    assert "prepare it again" in run("evaluate", tmp_path / "baked", *site[1:], "--model", toy_model).err


def test_zones_are_redrawn_after_the_footage_is_gone(count, run, site, tmp_path):
    count(*site, "--keep-density")
    (tmp_path / "cameras.yaml").write_text(CAMERAS.replace("[301, 0]", "[180, 0]").replace("left", "queue"))
    kept, count.out = count.out, tmp_path / "recounted"
    count(*site)
    (expected,) = count.rows()
    assert "--keep-density" in run("rezone", count.out, *site[1:]).err
    shutil.rmtree(site[0])
    assert run("rezone", kept, *site[1:]).status == 0
    (redrawn,) = run("results", kept, "--json").rows
    assert {zone["name"]: zone["count"] for zone in redrawn["zones"]} == pytest.approx(
        {zone["name"]: zone["count"] for zone in expected["zones"]}, rel=0.02
    )
    (tmp_path / "cameras.yaml").write_text(CAMERAS.replace("[90, 50]", "[20, 50]"))
    assert "another `roi`" in run("rezone", kept, *site[1:]).err


def test_zones_are_drawn_over_a_real_frame(run, site, tmp_path):
    for arguments in (site, (tmp_path / "in/gate/a.png", *site[1:], "--camera", "gate")):
        assert run("zones", *arguments, "--out", tmp_path / "check").out.split()[0] == str(tmp_path / "check/gate.png")
        drawn = np.asarray(Image.open(tmp_path / "check/gate.png").resize((640, 480)))
        assert drawn[:45].mean() < 60 < drawn[250:, 100:].mean()
        assert drawn[300, 90].tolist() == pytest.approx((0, 229, 255), abs=70)


def test_heatmaps_and_points(count, site, tmp_path):
    count(site[0], "--points", "--heatmaps", site[0] / "maps")
    (row,), (heatmap,) = count.rows(), (site[0] / "maps").iterdir()
    assert len(row["points"]) == round(row["count"])
    assert np.median(np.linalg.norm(np.array(row["points"])[:, None] - HEADS, axis=2).min(axis=1)) < 4
    x, y = HEADS.astype(int).T
    assert np.median(np.asarray(Image.open(heatmap))[y, x, 0]) > 150
    assert count(site[0], "--points", "--heatmaps", site[0] / "maps") == {"unchanged": 1}
    assert "1 unchanged files get no heatmap" in count.notices


def test_a_recount_keeps_what_was_stored_and_renews_the_peak(count, site, tmp_path):
    for hour, people in ((8, 60), (9, 20)):
        write_photo(tmp_path / f"in/gate/{hour}.jpg", people, (320, 240), taken=f"2025:01:10 0{hour}:00:00")
    count(*site, "--keep-density", "--points", "--keep-peaks")
    write_photo(tmp_path / "in/gate/plain.jpg")
    count(*site)
    assert count(*site, "--recount") == {"unchanged": 4}
    (tmp_path / "in/gate/8.jpg").unlink()
    (tmp_path / "cameras.yaml").write_text(CAMERAS.replace("[90, 50]", "[20, 50]"))
    assert count(*site, "--recount") == {"counted": 3}
    rows = {Path(row["source"]).name: row for row in CountsTable.open(count.out).rows("true")}
    assert {name for name, row in rows.items() if not (row["density"] and row["points"])} == {"plain.jpg"}
    assert read_peak(day_url(count.out, "gate", date(2025, 1, 10))).count == rows["9.jpg"]["count"]


def test_redrawn_zones_and_a_polygon_begun_elsewhere_are_no_new_settings(count, run, site, tmp_path):
    count(*site, "--keep-density")
    redrawn = CAMERAS.replace("[301, 0]", "[180, 0]")
    (tmp_path / "cameras.yaml").write_text(redrawn)
    assert run("rezone", count.out, *site[1:]).status == 0
    turned = redrawn.replace(
        "[[90, 50], [640, 50], [640, 480], [90, 480]]", "[[640, 480], [640, 50], [90, 50], [90, 480]]"
    )
    (tmp_path / "cameras.yaml").write_text(
        turned.replace("[[0, 0], [180, 0], [350, 480], [0, 480]]", "[[350, 480], [0, 480], [0, 0], [180, 0]]")
    )
    assert count(*site, "--recount") == {"unchanged": 1}


def test_a_camera_can_name_its_own_model(count, site, tmp_path, toy_model):
    toy = read_weights(toy_model)
    tensors = toy.network().state_dict()
    tensors["output.bias"] += 3
    (tmp_path / "own.safetensors").write_bytes(encode_weights(tensors, toy.architecture, 2048, {"steps": 1}))
    shutil.copytree(tmp_path / "in/gate", tmp_path / "in/hall")
    count(site[0])
    (tmp_path / "cameras.yaml").write_text(f"cameras:\n  hall:\n    model: {tmp_path}/own.safetensors")
    assert count(*site, "--recount") == {"counted": 1, "unchanged": 1}
    gate, hall = count.rows()
    assert (gate["model"][:3], hall["model"][:3]) == ("toy", "own")
    assert hall["count"] > 1.1 * gate["count"]
