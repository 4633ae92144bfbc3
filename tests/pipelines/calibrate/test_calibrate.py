import json
import re
import shutil
import subprocess
import tarfile

import pytest
from PIL import Image

from cpnet.profiles import teacher
from cpnet.weights import encode_weights, read_weights
from pipelines.count.commit import Committer
from pipelines.results.profiles import read_profiles
from tests.support.cameras import CAMERAS_FILE, POSTER, frame, people_in, write_counts, write_day
from tests.support.footage import write_photo, write_video


def error(rows, truth):
    truth = {str(path): people for path, people in truth.items()}
    return sum(abs(row["count"] - truth[row["source"]]) for row in rows) / sum(truth[row["source"]] for row in rows)


def test_a_count_calibrates_by_itself_unless_told_not_to(site, count):
    truth = write_day(site.archive / "gate", poster=True)
    site.count("--no-calibrate")
    plain = count.rows()
    assert {row["profile"] for row in plain} == {None}
    assert site.count() == {"unchanged": 48}
    assert site.count("--recount") == {"counted": 48}
    assert "Calibrated: gate" in count.notices and "never checked" in count.notices
    assert float(re.search(r"no longer counted: (\S+) on gate", count.notices)[1]) > len(POSTER) / 2
    rows = count.rows()
    assert len({row["profile"] for row in rows} - {None}) == 1
    assert {(row["low"], row["high"]) for row in rows} == {(None, None)}
    assert error(rows, truth) < error(plain, truth) / 3
    assert site.count("--recount") == {"unchanged": 48}
    site.count("--recount", "--no-calibrate")
    assert count.rows() == plain


def test_a_camera_that_is_steadily_undercounted_is_raised_to_the_teachers_counts(site, count, toy_model, monkeypatch):
    toy = read_weights(toy_model)
    tensors = toy.network().state_dict()
    tensors |= {name: tensors[name] / 2 for name in ("output.weight", "output.bias")}
    tensors["output.bias"] -= 2
    weak = count.out.parent / "weak.safetensors"
    weak.write_bytes(encode_weights(tensors, toy.architecture, 2048, toy.training))
    monkeypatch.setattr(teacher, "_bundled", lambda name: toy if name == "cpnet-large" else read_weights(weak))
    truth = write_day(site.archive / "gate")
    site.count("--model", weak, "--no-calibrate")
    plain = count.rows()
    site.count("--model", weak, "--recount")
    assert error(count.rows(), truth) < error(plain, truth) / 2
    assert {(row["low"], row["high"]) for row in count.rows()} == {(None, None)}
    assert "to meet cpnet-large's" in site.calibrate(site.archive, "--model", weak)
    assert "±" in site.calibrate("--counts", write_counts(weak.with_name("counts.csv"), truth), "--model", weak)
    assert error(count.rows(), truth) < error(plain, truth) / 2


def test_without_the_teachers_files_a_camera_is_calibrated_all_the_same(site, count, tmp_path, monkeypatch):
    monkeypatch.setenv("CPNET_DINOV2", str(tmp_path / "nowhere"))
    write_day(site.archive / "gate", range(14))
    site.count("--model", "cpnet-lite", "--exact")
    assert "Calibrated: gate" in count.notices
    assert "Calibrated without cpnet-large: there is no" in count.notices


def test_brief_or_untimed_footage_is_calibrated_only_on_request(site, count):
    truth = write_day(site.archive / "gate", poster=True)
    count(site.archive)
    assert {row["profile"] for row in count.rows()} == {None}
    assert "Things that never move" in site.calibrate(site.archive)
    count(site.archive, "--recount")
    assert error(count.rows(), truth) < 0.25
    shutil.rmtree(count.out)
    shutil.rmtree(site.archive)
    (site.archive / "gate").mkdir(parents=True)
    for minute in range(40):
        Image.fromarray(frame(minute, 3, standing=30)).save(site.archive / f"gate/2025-01-10_08.{minute:02}.00.jpg")
    site.count()
    assert {row["profile"] for row in count.rows()} == {None}


def test_an_interrupted_count_gives_the_rows_of_an_undisturbed_one(site, count, monkeypatch):
    for view, camera in enumerate(("gate", "hall")):
        write_day(site.archive / camera, range(24), view=view, poster=True)
    site.count()
    undisturbed = count.rows()
    shutil.rmtree(count.out)
    added, add = [], Committer.add

    def fail_midway(committer, counted):
        if len(added) == 30:
            raise OSError("the power failed")
        added.append(add(committer, counted))

    with monkeypatch.context() as patch:
        patch.setattr(Committer, "add", fail_midway)
        count(site.archive, "--cameras", site.cameras, status=1)
    next(count.out.glob("camera-profiles/*/hall.profile")).unlink()
    assert site.count() == {"counted": 18, "unchanged": 30}
    assert count.rows() == undisturbed


def test_videos_archives_and_exif_times_are_calibrated_too(site, count, tmp_path):
    times = list(range(0, 12 * 3600, 1800))
    write_video(
        site.archive / "yard/day.mp4",
        times=times,
        created="2025-01-10T08:00:00Z",
        draw=lambda n: frame(n, people_in(n), poster=True),
    )
    (site.archive / "door").mkdir()
    for n in range(20):
        (exif := Image.Exif()).get_ifd(0x8769)[0x9003] = f"2025:01:10 {n:02}:00:00"
        Image.fromarray(frame(n, 5, view=2)).save(site.archive / f"door/{n}.jpg", exif=exif)
    write_day(tmp_path / "loose/gate", range(20), view=3)
    with tarfile.open(site.archive / "day.tar", "w") as tar:
        tar.add(tmp_path / "loose/gate", "gate")
    site.count("--every", "30m")
    assert "Calibrated: door, gate, yard" in count.notices
    assert all(row["profile"] for row in count.rows(status="ok"))


def test_a_moved_camera_is_flagged_until_it_is_calibrated_again(site, count, run):
    truth = write_day(site.archive / "gate", poster=True)
    site.count()
    site.check(truth)
    write_day(site.archive / "gate", range(48, 72), poster=True, shift_px=13)
    site.count()
    assert "Moved, zoomed or covered: gate" in count.notices
    assert [("moved" in row["flags"], row["low"] is None) for row in count.rows()] == [(False,) * 2] * 48 + [
        (True,) * 2
    ] * 24
    assert "gate: moved, zoomed or covered, from Sat 11 Jan 2025 00:00 UTC, for 12 h" in run("status", count.out).out
    assert "never checked" in site.calibrate(site.archive, "--since", "2025-01-11")
    write_day(site.archive / "gate", [72], poster=True, shift_px=13)
    site.count()
    assert (count.rows()[-1]["flags"], count.rows()[-1]["low"]) == ([], None)


@pytest.mark.parametrize("options", [(), ("--no-calibrate",)])
@pytest.mark.parametrize("keeps_footage", [True, False])
def test_typed_counts_correct_stored_rows_and_new_ones(site, count, run, tmp_path, options, keeps_footage):
    # This camera's people come in pairs, of whom the model sees one.
    truth = {path: 2 * people for path, people in write_day(site.archive / "gate").items()}
    site.count(*options)
    before = count.rows()
    if not keeps_footage:
        shutil.rmtree(site.archive)
    assert "checked on 20 frames" in (said := site.check(truth)) and "Corrected 48 stored rows" in said
    assert "Corrected" not in site.check(truth)
    rows = count.rows()
    assert error(rows, truth) < 0.15 < 0.35 < error(before, truth)
    assert sum(row["low"] <= people <= row["high"] for row, people in zip(rows, truth.values(), strict=True)) >= 38
    for old, new in zip(before, rows, strict=True):
        assert new["zones"][0]["count"] / new["count"] == pytest.approx(old["zones"][0]["count"] / old["count"])
    later = {path: 2 * people for path, people in write_day(site.archive / "gate", range(48, 60)).items()}
    site.count()
    assert "Camera gate: ±" in count.notices
    assert error(count.rows()[48:], later) < 0.2
    assert all(row["low"] < row["count"] < row["high"] for row in count.rows())
    run("report", count.out, "--breaches", tmp_path / "breaches.json")
    assert "checked on 20 frames" in (count.out / "report.html").read_text()
    breaches = json.loads((tmp_path / "breaches.json").read_text())
    assert {breach["certainty"] for breach in breaches if breach["peak"] > 45} == {"certain"}


def test_checks_outlive_a_new_model_a_move_of_the_archive_and_a_new_name(site, count, run, toy_model, tmp_path):
    truth = write_day(site.archive / "door")
    site.count()
    site.check(truth)
    site.archive = site.archive.rename(tmp_path / "elsewhere")
    (site.archive / "door").rename(site.archive / "entrance")
    toy = read_weights(toy_model)
    tensors = toy.network().state_dict()
    tensors["output.bias"] += 0.7
    (newer := tmp_path / "newer.safetensors").write_bytes(encode_weights(tensors, toy.architecture, 2048, {"steps": 1}))
    write_day(site.archive / "entrance", [48])
    site.count()
    assert "Camera entrance: ±" in count.notices and "Calibrated" not in count.notices
    later = write_day(site.archive / "entrance", range(49, 60))
    site.count("--model", newer)
    assert "Calibrated: entrance" in count.notices and "Camera entrance: ±" in count.notices
    rows = count.rows()
    assert not {row["profile"] for row in rows[:49]} & {row["profile"] for row in rows[49:]}
    assert error(rows[49:], later) < 0.2
    run("report", count.out)
    assert (
        f"from Sat 11 Jan 00:30 UTC, {rows[-1]['model']} with profile {rows[-1]['profile']}"
        in (count.out / "report.html").read_text()
    )


@pytest.mark.parametrize("options", [(), ("--since", "2025-01-10T08:00")])
def test_stored_rows_of_an_earlier_view_are_not_corrected(site, count, tmp_path, options):
    write_day(site.archive / "gate", range(16), view=1)
    truth = write_day(site.archive / "gate", range(16, 48), poster=True)
    site.count("--no-calibrate")
    site.calibrate(site.archive, "--counts", write_counts(tmp_path / "n.csv", dict([*truth.items()][::2])), *options)
    assert [row["low"] is not None for row in count.rows()] == [False] * 16 + [True] * 32


def test_checks_hold_only_for_their_region_and_rows_are_fitted_as_they_were_counted(site, count):
    truth = write_day(site.archive / "gate", range(30))
    site.count("--max-side", 128, "--no-calibrate")
    site.check(truth)
    assert error(count.rows(), truth) < 0.3
    site.cameras.write_text(CAMERAS_FILE + "    roi: [[0, 0], [128, 0], [128, 192], [0, 192]]")
    site.count("--recount")
    assert "never checked" in count.notices
    assert sum(row["count"] for row in count.rows()) < 0.7 * sum(truth.values())


def test_it_says_why_it_learns_nothing(site, count):
    write_day(site.archive / "gate", range(5))
    for number in range(20):
        write_photo(site.archive / f"album/{number}.jpg", number)
    said = site.calibrate(site.archive, status=3)
    assert "album: nothing learnt, as its pictures are not of one fixed view" in said
    assert "gate: nothing learnt, as it has 5 usable frames" in said
    assert not (count.out / "camera-profiles").exists()


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("picture,people\n", "holds no counts"),
        ("image,count\nmissing.jpg,3\n", "line 2: no picture or video"),
        ("image,count\n00.00.00.jpg,3\n", "line 2: no picture or video"),
        ("image,count\n2025-01-10_00.00.00.jpg,3\n", "give more of its path"),
        ("image,count\ngate/2025-01-10_00.00.00.jpg,about 3\n", "not a whole number"),
        ("image,count\ngate/2025-01-10_00.00.00.jpg;3\n", "line 2: its count is not in a cell of its own"),
        ('image,count,note\ngate/2025-01-10_00.00.00.jpg,3,"about\nb.jpg,4,\n', "line 2: a quotation mark is not"),
        ("image,count\nZ:\\gate\\2025-01-10_00.00.00.jpg,3\n", "give less of its path"),
        ("camera,image,count\nHall,gate/2025-01-10_00.00.00.jpg,3\n", "is of gate, not of Hall"),
        ("image,count\ngate/2025-01-10_00.00.00.jpg#t=4,3\n", "name a picture"),
        ("image,count\ngate/2025-01-10_00.00.00.jpg,3\narchive/gate/2025-01-10_00.00.00.jpg,4\n", "another count"),
    ],
)
def test_a_wrong_counts_file_is_refused_before_anything_is_stored(site, count, tmp_path, rows, cause):
    for camera in ("gate", "hall"):
        write_day(site.archive / camera, [0])
    (tmp_path / "counts.csv").write_text(rows)
    assert cause in site.calibrate(site.archive, "--counts", tmp_path / "counts.csv", status=2)
    assert not count.out.exists()


def test_a_few_checks_are_kept_until_there_are_enough(site, tmp_path):
    truth = [*write_day(site.archive / "gate", range(20)).items()]
    first, second = (write_counts(tmp_path / f"{n}.csv", dict(truth[n : n + 6])) for n in (0, 6))
    assert "A correction needs 10" in site.calibrate(site.archive, "--counts", first)
    assert "checked on 12 frames" in site.calibrate(site.archive, "--counts", second)


@pytest.mark.slow
def test_cameras_are_calibrated_on_ray_as_they_are_here(site, count, toy_model):
    for view in range(3):
        write_day(site.archive / f"camera{view}", range(16), view=view, poster=True)
    site.calibrate(site.archive)
    on_ray = count.out.with_name("on-ray")
    command = ["cpnet", "calibrate", site.archive, "--out", on_ray, "--model", toy_model, "--engine", "ray", "-v"]
    assert "Ray" in subprocess.run(command, check=True, capture_output=True, text=True).stderr
    here, there = (read_profiles(folder, read_weights(toy_model).name) for folder in (count.out, on_ray))
    assert len(there) == 3
    for one, other in zip(here, there, strict=True):
        assert other.sight.fixtures.people == pytest.approx(one.sight.fixtures.people, abs=1e-3)


def test_footage_and_profiles_on_any_storage(count, run, toy_model, tmp_path, place):
    truth = write_day(tmp_path / "archive/gate", range(0, 42, 3), poster=True)
    write_day(tmp_path / "archive/untimed", range(12), view=1)
    for number, path in enumerate(sorted((tmp_path / "archive/untimed").iterdir())):
        path.rename(path.with_stem(str(number)))
    (tmp_path / "c.yaml").write_text(CAMERAS_FILE)
    count.out = f"{place.url}/results"
    count(place.put(tmp_path / "archive", "in"), "--cameras", tmp_path / "c.yaml")
    assert "Calibrated: gate\n" in count.notices
    assert run("check", count.out, "--html", tmp_path / "check.html", "-n", 2).status == 0
    counts = write_counts(tmp_path / "counts.csv", truth)
    assert "Corrected 14" in run("calibrate", "--out", count.out, "--model", toy_model, "--counts", counts).out
