"""A camera, its settings or its footage change after it was learnt or checked."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pipelines.datasets.synthetic import draw_people
from pipelines.results.peaks import read_peak
from pipelines.results.profiles import read_checks
from tests.support.cameras import CAMERAS_FILE, frame, write_counts, write_day

LEFT_HALF = "    roi: [[0, 0], [128, 0], [128, 192], [0, 192]]"


def figures(rows):
    return [(row["count"], row["low"], row["zones"]) for row in rows]


def check_all(site, truth, *options):
    return site.calibrate("--counts", write_counts(site.cameras.with_name("counts.csv"), truth), *options)


@pytest.mark.parametrize("options", [(), ("--no-calibrate",)])
@pytest.mark.parametrize("regions", [("", LEFT_HALF), (LEFT_HALF, "")], ids=["added", "removed"])
def test_checks_of_a_new_region_leave_the_old_regions_rows_and_checks_alone(site, count, options, regions):
    site.cameras.write_text(CAMERAS_FILE + regions[0])
    truth = write_day(site.archive / "gate", range(14))
    site.count(*options)
    check_all(site, dict([*truth.items()][:3]))
    before = count.rows()
    site.cameras.write_text(CAMERAS_FILE + regions[1])
    write_day(site.archive / "gate", [14])
    site.count(*options)
    assert "another region keep their counts" in check_all(site, {path: people // 3 for path, people in truth.items()})
    assert figures(count.rows()[:14]) == figures(before)
    assert len(read_checks(count.out, "gate")) == 3 + 14


def test_a_poster_elsewhere_is_not_taken_from_a_zone(site, count, run):
    truth = write_day(site.archive / "gate", range(21), poster=True)
    image, rng = Image.fromarray(frame(0, 0, poster=True)), np.random.default_rng(0)
    draw_people(image, rng.uniform((8, 20), (118, 178), (16, 2)), rng)
    image.save(queue := truth.popitem()[0])
    site.count("--no-calibrate", "--keep-density")
    before, picture = count.rows()[-1], queue.read_bytes()
    shutil.rmtree(site.archive / "gate")
    for typed in (dict([*truth.items()][:12]), truth):
        check_all(site, typed)
    stored = count.rows()[-1]
    assert run("rezone", count.out, "--cameras", site.cameras).status == 0
    queue.parent.mkdir()
    queue.with_stem("2025-01-11_00.00.00").write_bytes(picture)
    site.count()
    for row in (stored, *count.rows()[-2:]):
        assert row["count"] < 0.7 * before["count"]
        assert row["zones"][0]["count"] == pytest.approx(min(before["zones"][0]["count"], row["count"]), rel=0.1)


def test_a_later_check_restores_a_zone_and_finds_its_rows_without_their_options(site, count):
    site.cameras.write_text(CAMERAS_FILE + LEFT_HALF)
    write_day(site.archive / "gate", range(14))
    site.count("--no-calibrate", "--max-side", 200)
    before = count.rows()
    for share in (0.5, 1):
        check_all(site, {Path(row["source"]): round(share * row["count"]) for row in before})
    for old, new in zip(before, count.rows(), strict=True):
        assert [new["count"], new["zones"][0]["count"]] == pytest.approx([old["count"]] * 2, rel=0.1)


def test_a_zone_is_not_certainly_over_its_limit_by_people_that_a_correction_took_off(site, count, run):
    site.cameras.write_text(CAMERAS_FILE + "      top: {polygon: [[0, 0], [256, 0], [256, 80], [0, 80]], limit: 3}")
    truth = write_day(site.archive / "gate", range(14), poster=True)
    site.count("--no-calibrate")
    check_all(site, truth)
    run("report", count.out, "--breaches", file := site.cameras.with_name("breaches.json"))
    assert {own["certainty"] for own in json.loads(file.read_text()) if own["zone"] == "top"} == {"possible"}


def test_frames_of_another_size_get_no_correction_until_they_are_learnt(site, count):
    truth = {path: people // 2 for path, people in write_day(site.archive / "gate", range(14)).items()}
    site.count()
    check_all(site, truth)
    for path in write_day(site.archive / "gate", range(14, 30)):
        Image.open(path).resize((192, 144)).save(path, quality=95)
    site.count()
    assert "Frames of another size than was learnt get no scale, correction or interval: gate" in count.notices
    smaller = count.rows()[14:]
    assert {row["low"] for row in smaller} == {None}
    check_all(site, truth | {next(iter(truth)): 2})
    assert count.rows()[14:] == smaller
    assert "checked on 14 frames" in site.calibrate(site.archive)
    site.calibrate(site.archive, "--since", "2025-01-10T07:00")
    site.count("--recount", "--since", "2025-01-10T07:00")
    assert "another size" not in count.notices


def test_a_camera_that_was_checked_without_footage_learns_to_notice_a_move(site, count):
    truth = write_day(site.archive / "gate", range(12), poster=True)
    site.count("--no-calibrate")
    shutil.rmtree(site.archive / "gate")
    check_all(site, truth)
    later = write_day(site.archive / "gate", range(12, 26), poster=True)
    site.count()
    assert [row["count"] for row in count.rows()[12:]] == pytest.approx([*later.values()], abs=6)
    write_day(site.archive / "gate", [26], view=5)
    site.count()
    assert [(row["flags"], row["low"] is None) for row in count.rows()[-2:]] == [([], False), (["moved"], True)]


def test_checking_after_a_move_keeps_to_the_new_view(site, count, run, tmp_path):
    write_day(site.archive / "gate", range(40))
    site.count()
    truth = write_day(site.archive / "gate", range(40, 54), shift_px=30)
    site.count()
    site.calibrate(site.archive, "--since", "2025-01-10T20:00")
    run("check", count.out, "--html", page := tmp_path / "check.html", "-n", 12)
    shown = [site.archive / name for name in re.findall(r'"image":"[^"]*/(gate/[^"]*)"', page.read_text())]
    assert len(shown) == 12 and set(shown) <= truth.keys()
    check_all(site, {path: truth[path] for path in shown})
    write_day(site.archive / "gate", [54], shift_px=30)
    site.count()
    rows = count.rows()
    assert (rows[-1]["flags"], rows[-1]["low"] is None, rows[0]["low"] is None) == ([], False, True)


def test_an_audience_is_not_taken_for_fixtures_unasked(site, count):
    truth = write_day(site.archive / "gate", range(14), standing=40)
    site.count()
    assert "they may be an audience" in count.notices
    assert sum(row["count"] for row in count.rows()) > 0.7 * sum(truth.values())


def test_checks_outlive_another_size_cap(site, count):
    truth = write_day(site.archive / "gate", range(14))
    site.count("--max-side", 200)
    check_all(site, truth)
    write_day(site.archive / "gate", [14])
    site.count("--max-side", 200)
    assert "Camera gate: ±" in count.notices


def test_a_slip_of_the_finger_is_named_and_paths_may_lead_from_the_file(site, tmp_path):
    truth = write_day(site.archive / "gate", range(14))
    truth[slip := [*truth][3]] = 2424
    (file := tmp_path / "typed/counts.csv").parent.mkdir()
    file.write_text("camera,image,count\n" + "".join(f"Gate,../archive/gate/{p.name},{n}\n" for p, n in truth.items()))
    assert re.findall(r"Is (\d+) right for (.*)\?", site.calibrate(site.archive, "--counts", file)) == [
        ("2424", str(slip))
    ]


def test_after_a_move_zones_are_drawn_on_the_new_view_and_only_for_it(site, count, run, toy_model, tmp_path):
    write_day(site.archive / "gate", range(20))
    write_day(site.archive / "gate", range(20, 23), shift_px=60)
    site.count("--keep-density")
    run("zones", site.archive, "--cameras", site.cameras, "--out", tmp_path, "--model", toy_model, "--no-blur")
    shown = np.asarray(Image.open(tmp_path / "gate.png"), float)
    assert np.median(abs(shown - frame(0, 0, shift_px=60))) < np.median(abs(shown - frame(0, 0))) / 2
    assert "gate was moved after 2025-01-10T09:30" in run("rezone", count.out, "--cameras", site.cameras).err
    assert "of 3 frames" in run("rezone", count.out, "--cameras", site.cameras, "--since", "2025-01-10T09:31").out


def test_a_redrawn_zone_keeps_its_past_densities_and_a_corrected_area_changes_them(site, count, run):
    def peaks(polygon, area_m2):
        zone = f"      front: {{polygon: {polygon}, area_m2: {area_m2}, limit: 3/m2}}"
        site.cameras.write_text(CAMERAS_FILE.replace("limit: 20", "") + zone)
        site.count("--no-calibrate")
        rows = run("results", count.out, "--by", "1d", "--json").rows
        findings = run("status", count.out, "--until", "2025-01-10T02:00", "--json").rows[0]["findings"]
        found = {row["zone"]: row["peak_per_m2"] for row in rows if "front" in (row["zone"] or "")}
        return found, [own["kind"] for own in findings]

    write_day(site.archive / "gate", range(4))
    corner, whole = "[[0, 96], [128, 96], [128, 192], [0, 192]]", "[[0, 0], [256, 0], [256, 192], [0, 192]]"
    before, kinds = peaks(corner, 2)
    assert kinds == ["breach"]
    assert peaks(corner, 20) == ({"front": pytest.approx(before["front"] / 10)}, [])
    assert peaks(whole, 80) == ({"front": None, "front (when 2 m2)": before["front"]}, kinds)


def test_the_picture_of_the_fixtures_blurs_those_outside_the_region(site, count):
    write_day(site.archive / "gate", range(20), poster=True, standing=12)
    site.cameras.write_text(CAMERAS_FILE + LEFT_HALF)
    site.calibrate(site.archive, "--cameras", site.cameras)
    kept = np.asarray(Image.open(next(count.out.glob("camera-profiles/*/gate.jpg"))))
    shown, plain = (np.square(np.diff(own[:70, 170:, 1] / 1)).mean() for own in (kept, frame(0, 0, poster=True)))
    assert shown < plain / 4


def test_a_recount_with_a_new_profile_replaces_the_days_picture(site, count):
    write_day(site.archive / "gate", range(20), poster=True)
    site.count("--no-calibrate", "--keep-peaks")
    site.calibrate(site.archive, "--cameras", site.cameras)
    site.count("--recount", "--keep-peaks")
    peak = read_peak(str(count.out / "peaks/gate/2025-01-10.jpg"))
    assert peak.count == pytest.approx(max(row["count"] for row in count.rows()))
