import os
import time
from pathlib import Path

import pytest

from cpnet.weights import encode_weights, read_weights
from pipelines.count import run as count_run
from pipelines.models import tracking
from tests.support.footage import crowd_frames, scene, write_dav, write_photo, write_video
from tests.support.processes import free_port

FRIGATE = "path: '%Y-%m-%d/%H/{camera}/%M.%S.mp4'\ntimezone: UTC\nlongest_file: 12s\n"
DAHUA = "path: '{camera}/%Y-%m-%d/*/dav/*/%H.%M.%S-{end:%H.%M.%S}*.dav'\ntimezone: Europe/Berlin\n"


@pytest.fixture
def archive(tmp_path):
    return tmp_path / "archive"


@pytest.fixture
def cameras(tmp_path):
    def write(text):
        (tmp_path / "cameras.yaml").write_text(text)
        return "--cameras", tmp_path / "cameras.yaml"

    return write


def clock(rows):
    return [row["timestamp"][11:19] for row in rows]


def test_new_changed_grown_and_deleted_files(count, place, archive):
    count.out = f"{place.url}/results"
    write_photo(archive / "changed.jpg", 10)
    write_photo(archive / "same.jpg", 20)
    write_video(archive / "grown.ts", 40, 1)
    assert count(source := place.put(archive, "in"), "--every", "1s") == {"counted": 3}
    before = count.rows()
    write_photo(archive / "changed.jpg", 45)
    write_photo(archive / "new.jpg", 30)
    write_video(archive / "grown.ts", 75, 1)
    assert count(place.put(archive, "in"), "--every", "1s") == {"counted": 3, "unchanged": 1}
    changed, *grown, _new, same = count.rows()
    assert changed["count"] > 2 * before[0]["count"]
    assert [row["offset_s"] for row in grown] == list(range(75))
    assert same == before[-1]
    write_video(archive / "grown.ts", 5, 1)
    assert count(f"{place.put(archive, 'in')}/grown.ts", "--every", "1s") == {"counted": 1}
    assert len(count.rows()) == 3 + 5
    assert count(source, "--every", "1s") == {"unchanged": 4}


def test_rows_outlive_deleted_footage(count, archive):
    write_photo(archive / "old.jpg")
    count(archive)
    (archive / "old.jpg").unlink()
    write_photo(archive / "new.jpg")
    assert count(archive) == {"counted": 1}
    assert len(count.rows(status="ok")) == 2


def test_a_reused_name_with_a_new_start_is_a_new_recording(count, archive):
    for day in (10, 11):
        write_video(archive / "latest.mp4", 15, 1, created=f"2025-01-{day}T08:00:00Z")
        write_photo(archive / "snapshot.jpg", taken=f"2025:01:{day} 09:00:00", offset="+01:00")
        count(archive)
    write_video(archive / "latest.mp4", 25, 1, created="2025-01-11T08:00:00Z")
    count(archive)
    times = [row["timestamp"][8:19] for row in count.rows()]
    assert times == ["10T08:00:00"] * 2 + ["10T08:00:10"] + ["11T08:00:00"] * 2 + ["11T08:00:10", "11T08:00:20"]


def test_a_half_written_video_fails_and_its_row_goes_when_it_is_whole(count, archive):
    whole = Path(write_video(archive / "a.mp4", 15, 1, created="2025-01-10T08:00:00Z")).read_bytes()
    (archive / "a.mp4").write_bytes(whole[:500])
    assert count(archive, status=3) == {"failed": 1}
    assert count(archive) == {"unchanged": 1}
    assert "had failures" in count.notices
    (archive / "a.mp4").write_bytes(whole)
    count(archive)
    assert [row["status"] for row in count.rows()] == ["ok", "ok"]


def test_a_storage_failure_keeps_good_rows_and_is_retried(count, archive, tmp_path, monkeypatch):
    write_photo(archive / "steady.jpg")
    write_photo(archive / "a.jpg", 10)
    write_video(archive / "a.ts", 15, 1)
    count(archive)
    before = count.rows()
    flaky = [write_photo(archive / "a.jpg", 45), Path(write_video(archive / "a.ts", 25, 1)), archive / "new.jpg"]
    write_photo(archive / "new.jpg")
    chunks = count_run.chunks

    def after_files_vanish(*arguments):
        for path in flaky:
            path.rename(tmp_path / path.name)
        return chunks(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(count_run, "chunks", after_files_vanish)
        assert count(archive, status=3) == {"failed": 3, "unchanged": 1}
    assert count.rows(status="ok") == before
    assert [Path(row["source"]).name for row in count.rows(status="failed")] == ["new.jpg"]
    for path in flaky:
        (tmp_path / path.name).rename(path)
    assert count(archive) == {"counted": 3, "unchanged": 1}
    assert [row["status"] for row in count.rows()] == ["ok"] * 6


def test_files_still_being_written_are_deferred(count, archive):
    os.utime(write_photo(archive / "old.jpg"), (time.time() - 900,) * 2)
    write_photo(archive / "fresh.jpg")
    assert count(archive, "--settle", "10m") == {"counted": 1, "deferred": 1}
    assert count(archive) == {"counted": 1, "unchanged": 1}


def test_a_new_model_or_setting_applies_to_new_footage_until_recount(count, archive, toy_model, tmp_path):
    toy = read_weights(toy_model)
    other = tmp_path / "other.safetensors"
    other.write_bytes(encode_weights(toy.network().state_dict(), toy.architecture, 2048, {"steps": 1}))
    write_video(archive / "a.mp4", 80, 1)
    count(archive, "--every", "1s")
    write_video(archive / "b.mp4", 80, 1)
    changed = ("--model", other, "--every", "20s")
    assert count(archive, *changed) == {"counted": 1, "unchanged": 1}
    assert "--recount" in count.notices
    assert [row["model"].split("@")[0] for row in count.rows()] == ["toy"] * 80 + ["other"] * 4
    assert count(archive, *changed, "--recount") == {"counted": 1, "unchanged": 1}
    assert [(row["offset_s"], row["model"][:5]) for row in count.rows()] == [(s, "other") for s in (0, 20, 40, 60)] * 2


def test_short_files_share_one_grid_and_those_without_a_slot_are_not_opened(count, place, archive, cameras):
    for second in range(3, 133, 10):
        path = archive / f"2025-01-10/08/gate/{second // 60:02}.{second % 60:02}.mp4"
        write_video(path, 10, 1)
        if second % 60 != 53:
            path.write_bytes(b"opening this would fail")
    assert count(place.put(archive, "in"), *cameras(FRIGATE), "--every", "1m") == {"counted": 2, "passed_over": 11}
    assert [(row["camera"], row["timestamp"], row["offset_s"]) for row in count.rows()] == [
        ("gate", f"2025-01-10T08:0{minute}:00+00:00", 7) for minute in (1, 2)
    ]


@pytest.mark.parametrize("together", [True, False])
def test_overlapping_exports_give_one_row_per_slot_and_cameras_stay_apart(count, archive, together):
    for name, second in (("gate/a", 5), ("gate/b", 25), ("gate/copy", 5), ("hall/a", 5), ("annex/gate/a", 5)):
        draw = scene(len(name.rpartition("/")[0]), second)
        write_video(archive / f"{name}.mp4", 40, 1, draw=draw, created=f"2025-01-10T08:00:{second:02}Z")
        if not together:
            count(archive)
    count(archive)
    gate = [row for row in count.rows(status="ok") if row["source"].startswith(f"{archive}/gate")]
    assert clock(gate) == ["08:00:10", "08:00:20", "08:00:30", "08:00:40", "08:00:50", "08:01:00"]
    assert len(count.rows(status="ok")) == 6 + 4 + 4
    assert [Path(row["source"]).name for row in count.rows(status="empty")] == ["copy.mp4"]
    assert count(archive) == {"unchanged": 5}


def test_different_cameras_are_never_taken_for_copies(count, archive):
    files = {
        "ch1": 0,
        "ch2": 5,
        "site/ch1": 0,
        "site/ch2": 0,
        "airport/T1/a": 0,
        "airport/T2/a": 5,
        "x/1/a": 0,
        "x/2/a": 5,
    }
    for number, (name, second) in enumerate(files.items()):
        draw = crowd_frames(lambda _, people=number: people)
        write_video(archive / f"{name}.mp4", 20, 1, draw=draw, created=f"2025-01-10T08:00:0{second}Z")
    count(archive)
    assert len(count.rows(status="ok")) == 2 * len(files)


def test_an_export_that_is_redone_from_earlier_repeats_no_slot(count, archive):
    for seconds, start in ((30, "08:00:00"), (40, "07:59:50")):
        write_video(archive / "gate/a.mp4", seconds, 1, created=f"2025-01-10T{start}Z")
        count(archive)
    assert clock(count.rows(status="ok")) == ["07:59:50", "08:00:00", "08:00:10", "08:00:20"]


def test_recount_takes_back_slots_that_were_left_to_a_file_that_has_since_shrunk(count, archive):
    for name in "ab":
        write_video(archive / f"gate/{name}.mp4", 30, 1, created="2025-01-10T08:00:00Z")
    count(archive)
    write_video(archive / "gate/a.mp4", 5, 1, created="2025-01-10T08:00:00Z")
    count(archive, "--recount")
    assert clock(count.rows(status="ok")) == ["08:00:00", "08:00:10", "08:00:20"]


def test_a_photo_saved_again_without_a_usable_time_replaces_its_row(count, archive, cameras):
    settings = cameras("timezone: Europe/Berlin\ncameras:\n  Gate: {every: 1s}")
    for taken in ("2025:01:10 08:00:00", "0001:01:01 00:00:00"):
        write_photo(archive / "gate/a.jpg", taken=taken)
        count(archive, *settings)
    assert [(row["status"], row["timestamp"]) for row in count.rows()] == [("ok", None)]
    assert "without files: Gate" in count.notices


def test_dahua_times_across_the_spring_clock_change(count, archive, cameras):
    for name in ("01/01.59.50-03.00.09[M][0@0][0].dav", "03/03.00.10-03.00.29[R][0@0][0].dav"):
        write_dav(archive / "cam1/2025-03-30/001/dav" / name, 20)
    count(archive, *cameras(DAHUA))
    assert clock(count.rows()) == ["00:59:50", "01:00:00", "01:00:10", "01:00:20"]
    assert {row["camera"] for row in count.rows()} == {"cam1"}


def test_correcting_the_time_zone_moves_every_row_and_loses_none(count, archive, cameras):
    for hour in (8, 9, 10):
        write_video(archive / f"2025-01-10/{hour:02}/gate/00.00.mp4", 10, 1)
    count(archive, *cameras(FRIGATE))
    count(archive, *cameras(FRIGATE.replace("UTC", "Atlantic/Azores")), "--recount", "--commit-every", "0s")
    assert clock(count.rows()) == ["09:00:00", "10:00:00", "11:00:00"]


def test_since_and_until_leave_other_days_unlisted(count, bucket, archive, cameras):
    for day, hour in ((8, 8), (10, 7), (10, 8), (10, 9), (12, 8)):
        write_video(archive / f"2025-01-{day:02}/{hour:02}/gate/00.00.mp4", 10, 1)
    window = ("--since", "2025-01-10T09:00", "--until", "2025-01-10T10:00")
    settings = cameras(FRIGATE + "display_timezone: Europe/Berlin")
    assert count(bucket.put(archive, "in"), *settings, *window) == {"counted": 1, "passed_over": 2}
    assert [row["timestamp"] for row in count.rows()] == ["2025-01-10T08:00:00+00:00"]
    assert not [request for request in bucket.relay.requests if "01-08" in request or "01-12" in request]


def test_since_without_a_cameras_file_goes_by_dated_folders_and_exif(count, archive):
    write_photo(archive / "2025/01/09/a.jpg")
    write_photo(archive / "2025/01/10/b.jpg")
    write_photo(archive / "early.jpg", taken="2025:01:09 23:00:00")
    write_photo(archive / "late.jpg", taken="2025:01:10 01:00:00")
    assert count(archive, "--since", "2025-01-10") == {"counted": 2, "passed_over": 1}
    assert {Path(row["source"]).name for row in count.rows()} == {"b.jpg", "late.jpg"}


def test_dry_run_shows_the_work_ahead_and_writes_nothing(count, run, archive, cameras, toy_model):
    write_video(archive / "2025-01-10/08/gate/15.20.mp4", 360, 1)
    write_photo(archive / "yard/stray.jpg", taken="2025:01:11 09:00:00")
    settings = cameras(FRIGATE.replace("12s", "1h") + "display_timezone: Europe/Berlin")
    ahead = count(archive, *settings, "--dry-run")
    assert (ahead["frames"], ahead["hours"], ahead["to_count"]) == (37, pytest.approx(0.1), 2)
    assert ahead["unmatched"] == [str(archive / "yard/stray.jpg")]
    text = run("count", archive, *settings, "--dry-run", "--model", toy_model).out
    assert "gate: 2025-01-10 09:15:20 CET to 2025-01-10 09:21:20 CET (time from path)" in text
    assert "(time from EXIF)" in text
    assert not count.out.exists()
    count(archive, *settings)
    assert len(count.rows()) == 37


def test_each_bulk_count_is_one_mlflow_run(count, archive):
    write_photo(archive / "a.jpg")
    (archive / "bad.jpg").write_bytes(b"?")
    count(archive, status=3)
    tracker = tracking.client()
    experiment = tracker.get_experiment_by_name("cpnet-count").experiment_id
    (recorded,) = tracker.search_runs([experiment], f"params.out = '{count.out}'")
    assert {name: recorded.data.metrics[name] for name in ("counted", "failed")} == {"counted": 1, "failed": 1}
    assert recorded.data.params["model"] == count.rows()[0]["model"]


def test_an_mlflow_outage_loses_no_counts(count, archive, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    write_video(archive / "a.mp4", 15, 1)
    assert count(archive) == {"counted": 1}
    assert "MLflow could not record" in count.notices
    assert len(count.rows()) == 2
