"""Housekeeping: whatever is done to the files, the table holds each frame once, under its camera."""

import json
import os
import shutil
import tarfile
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable

from cpnet.cameras.config import Cameras
from cpnet.threads import map_in_threads
from pipelines.calibrate.places import Fetcher, Place
from pipelines.results.table import SCHEMA, CountsTable
from tests.support.footage import crowd_frames, frame_number, scene, write_photo, write_video

TEMPLATE = "path: '{camera}/%Y-%m-%d/%H.%M.%S.*'\ntimezone: UTC\n"


@pytest.fixture
def archive(tmp_path):
    root = tmp_path / "archive"
    for number, camera in enumerate(("gate", "hall")):
        write_video(root / camera / "2025-01-10/08.00.00.mp4", 30, 1, draw=scene(number))
        write_photo(root / camera / "2025-01-10/09.00.00.jpg", 10 + number)
    return root


@pytest.fixture(params=[TEMPLATE, "timezone: UTC"], ids=["template", "folders"])
def cameras(request, tmp_path):
    (tmp_path / "cameras.yaml").write_text(request.param)
    return "--cameras", tmp_path / "cameras.yaml"


def frames(count):
    return sorted((row["frame_hash"], row["camera"], row["timestamp"], row["count"]) for row in count.rows())


def pack(folder, into, inside):
    with tarfile.open(into, "w") as tar:
        tar.add(folder, inside)
    shutil.rmtree(folder)


def copied_elsewhere(archive):
    return shutil.copytree(archive, archive.with_name("copy"), copy_function=shutil.copyfile)


HOUSEKEEPING = {
    "moved": lambda archive: archive.rename(archive.with_name("elsewhere")),
    "mounted twice": lambda archive: shutil.copytree(archive, archive.with_name("mount")),
    "copied": copied_elsewhere,
    "a day packed": lambda a: pack(a / "gate/2025-01-10", a / "gate/2025-01-10.tar", "2025-01-10") or a,
    "a day's files packed": lambda a: pack(a / "gate/2025-01-10", a / "gate/2025-01-10.tar", ".") or a,
    "a camera packed": lambda a: pack(a / "gate", a / "old.tar", "gate") or a,
}


@pytest.mark.parametrize("change", HOUSEKEEPING.values(), ids=HOUSEKEEPING)
def test_rows_follow_their_files_without_being_counted_again(count, archive, cameras, change):
    count(archive, *cameras)
    before, root = frames(count), change(archive)
    assert count(root, *cameras).keys() == {"unchanged"}
    assert frames(count) == before
    assert all(row["source"].startswith(f"{root}/") for row in count.rows())
    assert count(root, *cameras, "--recount").keys() == {"unchanged"}
    count(root, *cameras, "--recount", "--every", "20s")
    assert len(count.rows(status="ok")) == len(count.rows()) == 2 * 3


def test_rows_follow_their_files_to_s3_and_out_of_an_archive(count, archive, cameras, bucket):
    unpacked = copied_elsewhere(archive)
    pack(archive / "gate/2025-01-10", archive / "gate/2025-01-10.tar", ".")
    count(archive, *cameras)
    before = frames(count)
    assert count(bucket.put(archive, "in"), *cameras) == {"unchanged": 3}
    assert count(unpacked, *cameras) == {"unchanged": 4}
    assert frames(count) == before


def test_a_renamed_camera_takes_its_rows_along_even_in_a_swap(count, archive, cameras):
    count(archive, *cameras)
    before = frames(count)
    for old, new in (("gate", "spare"), ("hall", "gate"), ("spare", "hall")):
        (archive / old).rename(archive / new)
    assert count(archive, *cameras) == {"unchanged": 4}
    assert frames(count) == [(own, {"gate": "hall", "hall": "gate"}[camera], *rest) for own, camera, *rest in before]


def test_rows_get_their_camera_whichever_folder_was_counted_first(count, archive):
    for source in (archive / "gate", archive, archive / "hall"):
        count(source)
    assert [row["camera"] for row in count.rows()] == ["gate"] * 4 + ["hall"] * 4


def test_overlapping_files_that_come_under_one_camera_share_their_slots(count, tmp_path):
    for name, second in (("a", 0), ("b", 20)):
        created = f"2025-01-10T08:00:{second:02}Z"
        write_video(tmp_path / f"site/gate/{name}.mp4", 40, 1, draw=scene(0, second), created=created)
    count(tmp_path / "site/gate")
    count(tmp_path / "site")
    times = [row["timestamp"] for row in count.rows(status="ok")]
    assert len(times) == len(set(times)) == 6


def test_a_file_that_grew_and_was_renamed_is_counted_over_its_old_rows(count, tmp_path):
    write_video(part := tmp_path / "in/gate/recording.ts", 15, 1, draw=scene(0))
    (failed := tmp_path / "in/hall/recording.mp4").parent.mkdir()
    failed.write_bytes(b"half")
    count(tmp_path / "in", status=3)
    part.unlink()
    failed.unlink()
    write_video(tmp_path / "in/gate/0800.ts", 35, 1, draw=scene(0))
    write_video(tmp_path / "in/hall/0800.mp4", 5, 1, draw=scene(1))
    count(tmp_path / "in")
    found = [(Path(row["source"]).name, row["status"]) for row in count.rows()]
    assert found == [("0800.ts", "ok")] * 4 + [("0800.mp4", "ok")]


def test_a_frozen_cameras_next_picture_is_no_move(count, tmp_path, cameras):
    first = write_photo(tmp_path / "in/gate/2025-01-10/08.00.00.jpg")
    count(tmp_path / "in", *cameras)
    for name in ("2025-01-10/09.00.00.jpg", "2025-01-11/08.00.00.jpg"):
        write_photo(tmp_path / "in/gate" / name)
    first.unlink()
    count(tmp_path / "in", *cameras)
    assert len(count.rows(status="ok")) == 3


def test_a_day_that_lies_beside_its_own_archive_counts_once(count, archive, tmp_path):
    with tarfile.open(archive / "gate/2025-01-10.tar", "w") as tar:
        tar.add(archive / "gate/2025-01-10", ".")
    (tmp_path / "cameras.yaml").write_text(TEMPLATE)
    count(archive, "--cameras", tmp_path / "cameras.yaml")
    assert len(count.rows(status="ok")) == 8


def test_what_an_older_cpnet_counted_twice_is_mended(count, archive):
    count(archive)
    before, table = count.rows(), CountsTable.open(count.out)
    stranded = [
        row | {key: row[key].replace("/archive/", "/gone/") for key in ("source", "file")} for row in table.rows("true")
    ]
    table.commit(pa.Table.from_pylist(stranded, SCHEMA), None)
    DeltaTable(table.url).alter.set_table_description(json.dumps({"cpnet_format": 1}))
    assert count(archive) == {"unchanged": 4}
    assert count.rows() == before


def test_two_sites_cameras_of_one_name_stay_apart(count, tmp_path, cameras):
    for number, site in enumerate(("north", "south")):
        write_video(tmp_path / f"in/{site}/cam1/2025-01-10/08.00.00.mp4", 20, 1, draw=scene(number))
        count(tmp_path / "in", *cameras)
    count(tmp_path / "in/north", *cameras)
    assert [row["camera"] for row in count.rows(status="ok")] == ["north/cam1"] * 2 + ["south/cam1"] * 2
    cameras[1].write_text(cameras[1].read_text() + "\ncameras: {cam1: {limit: 5}}")
    count(tmp_path / "in", *cameras, status=2)
    assert "north/cam1 and south/cam1 are different cameras" in count.notices


def test_one_camera_on_two_disks_stays_one(count, tmp_path, cameras):
    for hour, disk in enumerate(("old", "new")):
        write_photo(tmp_path / f"in/{disk}/gate/2025-01-10/0{hour}.00.00.jpg", hour)
    count(tmp_path / "in", *cameras)
    assert {row["camera"] for row in count.rows()} == {"gate"}


def test_a_folder_names_its_camera_unless_it_only_says_what_it_holds(count, tmp_path):
    for number, folder in enumerate(("gate/recordings", "hall/Recordings", "photos", "07", "08")):
        write_photo(tmp_path / "in" / folder / "a.jpg", number)
    (tmp_path / "c.yaml").write_text("cameras: {'07': {limit: 5}}")
    count(tmp_path / "in", "--cameras", tmp_path / "c.yaml")
    assert [row["camera"] for row in count.rows()] == ["07", "gate", "hall", "photos", None]


def test_different_views_are_never_copies_of_each_other(count, tmp_path):
    for number, second in enumerate((0, 10)):
        created = f"2025-01-10T08:00:{second:02}Z"
        write_video(tmp_path / f"in/site/ch{number}.mp4", 30, 1, draw=scene(number), created=created)
    count(tmp_path / "in")
    assert len(count.rows(status="ok")) == 6


def test_a_second_archives_cameras_file_leaves_the_firsts_limits(count, run, tmp_path):
    def breached(**limits):
        for name, limit in limits.items():
            path = tmp_path / name / name / "2025-01-10/08.00.00.mp4"
            path.exists() or write_video(path, 90, 1, draw=crowd_frames(lambda _, own=name: 30 + len(own)))
            (tmp_path / f"{name}.yaml").write_text(
                TEMPLATE + (f"cameras: {{{name}: {{limit: {limit}}}}}" if limit else "")
            )
            count(tmp_path / name, "--cameras", tmp_path / f"{name}.yaml")
        assert run("report", count.out, "--breaches", tmp_path / "b.json").status == 0
        return {breach["name"] for breach in json.loads((tmp_path / "b.json").read_text())}

    assert breached(gate=1, lobby=1) == {"gate", "lobby"}
    assert breached(gate=None) == {"lobby"}


def test_a_results_path_that_delta_cannot_take_is_named(run, archive, tmp_path):
    outcome = run("count", archive, "--out", tmp_path / "Event [2025]/results")
    assert (outcome.status, "'[' in it" in outcome.err, os.path.exists(tmp_path / "Event [2025]")) == (2, True, False)


def test_a_recording_that_begins_as_a_deleted_one_did_is_no_move(count, tmp_path, cameras):
    def record(name, seed):
        draw = scene(seed)
        return write_video(tmp_path / "in/gate/2025-01-10" / name, 25, 1, draw=lambda n: draw(n) * (n > 2))

    first = record("08.00.00.mp4", 0)
    count(tmp_path / "in", *cameras)
    os.unlink(first)
    record("09.00.00.mp4", 1)
    count(tmp_path / "in", *cameras)
    assert len(count.rows(status="ok")) == 6


def test_a_run_without_the_cameras_file_leaves_cameras_and_times_alone(count, tmp_path):
    for number, camera in enumerate(("gate", "hall")):
        write_video(tmp_path / f"in/nvr/{camera}_20250110_080000.mp4", 20, 1, draw=scene(number))
    (tmp_path / "c.yaml").write_text("path: '{camera}_%Y%m%d_%H%M%S.mp4'\ntimezone: UTC")
    count(tmp_path / "in", "--cameras", tmp_path / "c.yaml")
    before = frames(count)
    count(tmp_path / "in")
    count((tmp_path / "in").rename(tmp_path / "moved"))
    assert frames(count) == before


def test_a_backup_with_one_unfinished_file_is_no_second_camera(count, tmp_path):
    for place, seconds in (("backup", 15), ("live", 30)):
        write_video(tmp_path / f"in/{place}/gate/2025-01-10/08.00.00.mp4", 30, 1, draw=scene(0))
        write_video(tmp_path / f"in/{place}/gate/2025-01-10/09.00.00.mp4", seconds, 1, draw=scene(0, 50))
    (tmp_path / "c.yaml").write_text(TEMPLATE + "cameras: {gate: {limit: 5}}")
    count(tmp_path / "in", "--cameras", tmp_path / "c.yaml")
    assert [row["camera"] for row in count.rows(status="ok")] == ["gate"] * 6


def test_numbered_sites_that_are_counted_one_by_one_stay_apart(count, tmp_path, cameras):
    for number, (site, day) in enumerate((("0412", 10), ("0413", 10), ("0412", 11))):
        write_photo(tmp_path / f"{site}/door/2025-01-{day}/08.00.00.jpg", 10 * number)
        count(tmp_path / site, *cameras, "--since", f"2025-01-{day}")
    assert [row["camera"] for row in count.rows()] == ["0412/door", "0412/door", "0413/door"]


def test_an_archive_named_after_another_day_is_followed(count, archive):
    pack(archive / "gate/2025-01-10", archive / "gate/backup-2025-02-01.tar", "2025-01-10")
    count(archive)
    assert count(archive.rename(archive.with_name("elsewhere"))) == {"unchanged": 3}
    assert len(count.rows()) == 8


def test_an_older_tables_held_frames_are_outdated(count, tmp_path):
    write_video(tmp_path / "in/a.mp4", times=[0, 0.2, 0.4, 0.6, 5, 12], options={"bf": "0"})
    count(tmp_path / "in")
    DeltaTable(CountsTable.open(count.out).url).alter.set_table_description(json.dumps({"cpnet_format": 1}))
    assert count(tmp_path / "in", "--recount") == {"counted": 1}
    assert count(tmp_path / "in", "--recount") == {"unchanged": 1}


def test_a_renamed_camera_that_is_first_counted_from_within_gets_its_new_name(count, archive):
    count(archive)
    count((archive / "gate").rename(archive / "door"))
    count(archive)
    assert {row["camera"] for row in count.rows()} == {"door", "hall"}


@pytest.mark.parametrize("first", [[], ["--exact"]], ids=["key frames", "very frames"])
def test_a_moved_video_is_known_and_shown_by_the_frames_that_were_counted(count, tmp_path, first):
    write_video(tmp_path / "in/gate/a.mp4", 40, 5)
    count(tmp_path / "in", *first)
    before = frames(count)
    assert count(copied_elsewhere(tmp_path / "in")) == {"unchanged": 1}
    assert frames(count) == before
    fetch, rows = Fetcher(Cameras(), 2048, 60), CountsTable.open(count.out).rows("status = 'ok'")
    shown = sorted(frame_number(own.picture.pixels) for own in map_in_threads(fetch, map(Place.of, rows), 1))
    assert shown == ([0, 50, 100, 150] if first else [0, 45, 105, 150])
