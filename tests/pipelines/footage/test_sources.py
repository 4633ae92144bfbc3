import io
import os
import tarfile
import zipfile
from pathlib import Path

import pytest
from deltalake import DeltaTable
from PIL import Image

import cpnet
from tests.support.footage import crowd_frames, write_photo, write_video


def names(rows):
    return sorted(Path(row["source"]).name for row in rows)


@pytest.fixture
def photos(tmp_path):
    for name, people in (("gate/a.jpg", 10), ("gate/b.PNG", 25), ("hall/c [1].jpg", 40)):
        write_photo(tmp_path / "photos" / name, people)
    return tmp_path / "photos"


def test_rows_are_the_python_apis_counts_and_delta_readers_see_them(count, place, photos, toy_model):
    count.out = f"{place.url}/results"
    source = place.put(photos, "photos")
    assert count(source) == {"counted": 3}
    counter = cpnet.load(toy_model)
    for row, people in zip(count.rows(), (10, 25, 40), strict=True):
        assert row["count"] == pytest.approx(counter(row["source"]).count)
        assert row["count"] == pytest.approx(people, rel=0.3)
        assert (row["width"], row["height"], row["offset_s"], row["timestamp"]) == (160, 120, None, None)
        assert (row["camera"], row["model"], row["zones"]) == (Path(row["source"]).parent.name, counter.name, [])
    from pipelines.results.delta import storage_options

    assert DeltaTable(f"{count.out}/counts.delta", storage_options=storage_options(count.out)).count() == 3


def test_without_out_it_prints_and_stores_nothing(run, photos, toy_model, monkeypatch, tmp_path):
    monkeypatch.setenv("CPNET_HOME", str(tmp_path / "home"))
    table = run("count", photos, "--model", toy_model).out.splitlines()
    rows = run("count", photos, "--model", toy_model, "--json").rows
    assert [line.split()[0] for line in table] == ["count", *(f"{row['count']:.1f}" for row in rows)]
    assert [path.name for path in (tmp_path / "home").iterdir()] == ["converted"]


def test_bad_files_fail_with_their_cause_and_other_files_are_tallied(count, photos):
    whole = (photos / "gate/a.jpg").read_bytes()
    bad = {"cut.jpg": whole[: len(whole) // 2], "empty.jpg": b"", "text.png": b"hello", "x.heic": b"?", "x.MP4": b"?"}
    others = dict.fromkeys([".DS_Store", "._a.jpg", "Thumbs.db", "a.xmp", "b.xmp"], b"?")
    for name, content in (bad | others).items():
        (photos / name).write_bytes(content)
    (photos / "dangling.jpg").symlink_to("nowhere")
    os.mkfifo(photos / "pipe.jpg")
    write_photo(Path(os.fsdecode(os.fsencode(photos) + b"/caf\xe9.jpg")))
    assert count(photos, status=3) == {"counted": 3, "failed": 8, "passed_over": 5}
    assert "2 .xmp" in count.notices
    causes = {Path(row["source"]).name: row["error"] for row in count.rows(status="failed")}
    expected = {"cut.jpg": "truncated", "empty.jpg": "empty", "x.heic": "convert", "caf\\xe9.jpg": "rename"}
    assert all(word in causes[name] for name, word in expected.items())
    assert all(row["count"] is None for row in count.rows(status="failed"))


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*/*.jpg", ["a.jpg", "c [1].jpg"]),
        ("**/*.PNG", ["b.PNG"]),
        ("g*", ["a.jpg", "b.PNG"]),
        ("hall/c [1].jpg", ["c [1].jpg"]),
    ],
)
def test_globs(count, place, photos, pattern, expected):
    count(f"{place.put(photos, 'photos')}/{pattern}")
    assert names(count.rows()) == expected


def test_a_list_file_as_windows_saves_it(count, photos):
    lines = ["# tonight", "", '"gate\\a.jpg"', f"  {photos}/hall ", "gate/a.jpg", "gone.jpg"]
    (photos / "list.txt").write_text("\r\n".join(lines), "utf-8-sig")
    assert count(photos / "list.txt", status=3) == {"counted": 2, "failed": 1}
    assert "line 6" in count.rows(status="failed")[0]["error"]


def test_two_spellings_of_a_path_are_one_source(count, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link").symlink_to(photos)
    (photos / "gate/loop").symlink_to(photos)
    assert count("photos", "./photos//gate/", "link/gate/a.jpg") == {"counted": 3}
    assert count(f"file://{tmp_path}/link/hall/..") == {"unchanged": 3}


def test_two_spellings_of_an_s3_url_are_one_source_and_unchanged_files_cost_no_request(
    count, bucket, photos, monkeypatch
):
    monkeypatch.setattr("pipelines.storage.S3_PAGE", 2)
    assert count(bucket.put(photos, "photos")) == {"counted": 3}
    bucket.relay.requests.clear()
    assert count(f"s3a://{bucket.name}//photos/") == {"unchanged": 3}
    assert [request for request in bucket.relay.requests if "list-type=2" not in request] == []
    assert sum("continuation-token" in request for request in bucket.relay.requests) == 1


@pytest.mark.parametrize("bucket", ["moto"], indirect=True)
def test_a_glacier_object_fails_with_a_remedy_until_it_is_restored(count, bucket, photos):
    cold = {"Bucket": bucket.name, "Key": "photos/cold.jpg"}
    bucket.client.put_object(**cold, Body=(photos / "gate/a.jpg").read_bytes(), StorageClass="GLACIER")
    source = bucket.put(photos, "photos")
    assert count(source, status=3) == {"counted": 3, "failed": 1}
    assert "restore it" in count.rows(status="failed")[0]["error"]
    bucket.client.restore_object(**cold, RestoreRequest={"Days": 1})
    assert count(source) == {"counted": 1, "unchanged": 3}
    assert [row["status"] for row in count.rows()] == ["ok"] * 4


def write_archive(path, members, zip_method=zipfile.ZIP_DEFLATED):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zip_method) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return
    with tarfile.open(path, f"w:{path.suffix.removeprefix('.tar').lstrip('.')}") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))


def test_archives_are_counted_in_place(count, place, tmp_path, toy_model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pictures = {f"gate/{n}.jpg": write_photo(tmp_path / "p.jpg", n).read_bytes() for n in range(40)}
    video = write_video(io.BytesIO(), 25, 1, format="mp4").getvalue()
    others = {"../escape.jpg": pictures["gate/3.jpg"], "clip.mp4": video, "inner.zip": b"PK", "__MACOSX/._0.jpg": b"?"}
    archives = ("a.tar", "a.tar.gz", "a.tar.zst", "a.zip")
    for name in archives:
        write_archive(tmp_path / "in" / name, pictures | others)
    source = place.put(tmp_path / "in", "in")
    assert count(source, status=3) == {"partial": 4}
    counter = cpnet.load(toy_model)
    for name in archives:
        rows = [row for row in count.rows() if row["source"].startswith(f"{source}/{name}/")]
        by_member = {row["source"].removeprefix(f"{source}/{name}/"): row for row in rows}
        assert len(rows) == 40 + 1 + 3 + 1
        assert "archive inside an archive" in by_member["inner.zip"]["error"]
        assert all(by_member[member]["count"] == pytest.approx(counter(p).count) for member, p in pictures.items())
    assert not list(tmp_path.parent.rglob("escape.jpg"))
    assert count(source) == {"unchanged": 4}


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_a_truncated_archive_gives_what_it_has_and_is_mended_by_a_whole_copy(count, tmp_path, name):
    path = tmp_path / "in" / name
    write_archive(path, {f"{n}.jpg": write_photo(tmp_path / "p.jpg", n).read_bytes() for n in range(10)})
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    assert count(path, status=3) == {"partial": 1}
    assert 2 < len(count.rows(status="ok")) < 10
    assert any(row["source"] == str(path) and "cut short" in row["error"] for row in count.rows(status="failed"))
    path.write_bytes(whole)
    assert count(path) == {"counted": 1}
    assert names(count.rows()) == [f"{n}.jpg" for n in range(10)]


@pytest.mark.parametrize("name", ["a.tar.zst", "a.zip"])
def test_damaged_zstandard_data_is_the_files_fault_and_is_not_tried_every_night(count, tmp_path, name):
    path, photo = tmp_path / "in" / name, write_photo(tmp_path / "p.bmp").read_bytes()
    write_archive(path, {f"{n}.bmp": photo[:-1] + bytes([n]) for n in range(9)}, zipfile.ZIP_ZSTANDARD)
    content = path.read_bytes()
    last_frame = content.rindex(b"\x28\xb5\x2f\xfd")
    path.write_bytes(content[: last_frame + 4] + b"\xff" * 8 + content[last_frame + 12 :])
    count(path, status=3)
    assert count(path) == {"unchanged": 1}


def test_a_rewritten_archive_drops_its_untimed_members_and_keeps_its_recordings(count, tmp_path):
    timed = write_photo(tmp_path / "p.jpg", taken="2025:01:10 08:00:00").read_bytes()
    plain = write_photo(tmp_path / "p.jpg").read_bytes()
    write_archive(tmp_path / "a.zip", {"monday.jpg": timed, "old.jpg": plain, "same.jpg": plain})
    count(tmp_path / "a.zip")
    write_archive(tmp_path / "a.zip", {"new.jpg": plain, "same.jpg": plain})
    count(tmp_path / "a.zip")
    assert names(count.rows()) == ["monday.jpg", "new.jpg", "same.jpg"]


def test_a_long_video_is_counted_along_its_length_and_a_covered_lens_is_flagged(count, place, tmp_path):
    crowds = crowd_frames(lambda second: 5 + second // 2)
    write_video(
        tmp_path / "in/a.MKV", 100, 1, draw=lambda second: crowds(second) * (second < 90), options={"crf": "15"}
    )
    count(place.put(tmp_path / "in", "in"), "--every", "1s")
    rows = count.rows()
    assert [row["offset_s"] for row in rows] == list(range(100))
    assert sum(abs(row["count"] - (5 + row["offset_s"] // 2)) for row in rows[:90]) / 90 < 5
    assert [row["flags"] for row in rows] == [[]] * 90 + [["dark", "blank"]] * 10
    assert len({row["frame_hash"] for row in rows[:90]}) == 90
    assert len({row["frame_hash"] for row in rows[92:]}) == 1


def test_a_truncated_video_has_its_frames_and_one_failed_row_for_the_rest(count, place, tmp_path):
    path = Path(write_video(tmp_path / "in/a.mkv", 100, 2))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert count(place.put(path.parent, "in"), "--every", "1s", status=3) == {"partial": 1}
    *good, last = count.rows()
    assert 30 < len(good) < 60
    assert [row["offset_s"] for row in (*good, last)] == list(range(len(good) + 1))
    assert ({row["status"] for row in good}, last["status"]) == ({"ok"}, "failed")
    assert "cut short" in last["error"]


def test_limits_refuse_and_a_100_megapixel_photo_counts_under_a_memory_cap(count, place, tmp_path, decoder_hook):
    decoder_hook("import resource; resource.setrlimit(resource.RLIMIT_DATA, (1500 * 2**20,) * 2)")
    (tmp_path / "in").mkdir()
    Image.new("RGB", (12000, 8400), "grey").save(tmp_path / "in/large.jpg")
    Image.new("1", (20000, 20000)).save(tmp_path / "in/huge.png")
    with (
        zipfile.ZipFile(tmp_path / "in/bomb.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bomb,
        bomb.open("a.jpg", "w") as member,
    ):
        member.write(bytes(2**20))
    content = (tmp_path / "in/bomb.zip").read_bytes()
    stated = content.replace((2**20).to_bytes(4, "little"), (2**31).to_bytes(4, "little"))
    (tmp_path / "in/bomb.zip").write_bytes(stated)
    assert count(place.put(tmp_path / "in", "in"), status=3) == {"counted": 1, "failed": 2}
    bomb, huge, large = count.rows()
    assert "limit of 200 times" in bomb["error"]
    assert "limit of 170 megapixels" in huge["error"]
    assert (large["status"], large["width"], large["height"]) == ("ok", 12000, 8400)


SABOTAGE = """
import ctypes, time, PIL.Image
opener = PIL.Image.open
def sabotaged(file, *args, **kwargs):
    if file.getvalue().endswith(b"crash"):
        ctypes.string_at(0)
    while file.getvalue().endswith(b"hang"):
        time.sleep(1)
    return opener(file, *args, **kwargs)
PIL.Image.open = sabotaged
"""


def test_a_file_that_crashes_or_hangs_the_decoder_is_one_failed_row(count, place, photos, decoder_hook):
    decoder_hook(SABOTAGE)
    for fault in ("crash", "hang"):
        (photos / f"gate/a_{fault}.jpg").write_bytes((photos / "gate/a.jpg").read_bytes() + fault.encode())
    assert count(place.put(photos, "photos"), "--decode-timeout", "4s", status=3) == {"counted": 3, "failed": 2}
    crash, hang = count.rows(status="failed")
    assert "crashed the decoder (SIGSEGV)" in crash["error"]
    assert "hung the decoder" in hang["error"]


@pytest.fixture
def decoder_hook(tmp_path, monkeypatch):
    """Runs code at the start of each decoder process."""

    def install(code):
        (tmp_path / "hook").mkdir()
        (tmp_path / "hook/sitecustomize.py").write_text(code)
        monkeypatch.syspath_prepend(tmp_path / "hook")

    return install


def test_a_linked_camera_folder_keeps_its_name_and_is_one_source_with_its_target(count, photos, tmp_path):
    write_photo(tmp_path / "disk2/volume/d.jpg")
    (photos / "yard").symlink_to(tmp_path / "disk2/volume")
    assert count(f"{photos}/*/*.jpg") == {"counted": 3}
    assert count.rows("--camera", "yard")[0]["source"] == str(tmp_path / "disk2/volume/d.jpg")
    assert count(tmp_path / "disk2") == {"unchanged": 1}


def test_other_files_that_a_shell_pattern_brings_along_are_passed_over(count, photos):
    (photos / "Thumbs.db").touch()
    assert count(*photos.iterdir()) == {"counted": 3, "passed_over": 1}


def test_an_unlistable_folder_fails_until_it_can_be_listed(count, photos, monkeypatch):
    (photos / "#recycle").mkdir()
    scandir = os.scandir

    def guarded(path):
        if str(path).endswith(("hall", "#recycle")):  # Permissions would not stop root.
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", guarded)
        assert count(f"{photos}/**/*.jpg", status=3) == {"counted": 1, "failed": 1, "passed_over": 1}
    count(f"{photos}/**/*.jpg")
    assert [row["status"] for row in count.rows()] == ["ok", "ok"]


def test_a_member_that_hangs_once_is_counted_whole_by_the_next_run(count, tmp_path, decoder_hook):
    videos = {f"{n}.mp4": write_video(io.BytesIO(), s, 1, format="mp4").getvalue() for n, s in enumerate([64, 32, 32])}
    write_archive(tmp_path / "a.tar", videos)
    hang_once = f"""
import av, pathlib, time
opener, mark = av.open, pathlib.Path({str(tmp_path / "hung")!r})
av.open = lambda *a, **k: opener(*a, **k) if mark.exists() else (mark.touch(), time.sleep(99))
"""
    decoder_hook(hang_once)
    assert count(tmp_path / "a.tar", "--every", "1s", "--decode-timeout", "3s", status=3) == {"partial": 1}
    assert count(tmp_path / "a.tar", "--every", "1s") == {"counted": 1}
    assert [row["status"] for row in count.rows()] == ["ok"] * 128
