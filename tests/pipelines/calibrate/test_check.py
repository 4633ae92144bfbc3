import csv
import json
import re
import shutil
from pathlib import Path

import pytest
from PIL import Image

from tests.support.cameras import CAMERAS_FILE, frame, people_in, write_day
from tests.support.footage import write_video
from tests.support.results import browser_page

NAME = '<img src=x onerror=alert(1)>, "gate"'


@pytest.fixture
def check(count, run, tmp_path):
    def check(*options, status=0):
        outcome = run("check", count.out, "--html", tmp_path / "check.html", *options)
        assert outcome.status == status, outcome.err
        if status:
            return outcome.err
        return json.loads(re.search('id="data">(.*?)</script>', (tmp_path / "check.html").read_text())[1])["frames"]

    return check


def saved(page, path, press=None):
    with page.expect_download() as download:
        page.keyboard.press(press) if press else page.click("#save")
    download.value.save_as(path)
    return [(row["image"], int(row["count"])) for row in csv.DictReader(path.read_text().splitlines())]


def test_frames_span_the_counts_and_the_day_and_give_no_count_away(check, count, tmp_path):
    write_day(tmp_path / "archive/gate", range(96))
    (tmp_path / "cameras.yaml").write_text(CAMERAS_FILE)
    count(tmp_path / "archive", "--cameras", tmp_path / "cameras.yaml")
    rows, frames = {row["source"]: row for row in count.rows()}, check()
    counts = [rows[frame["image"]]["count"] for frame in frames]
    assert len(set(counts)) == 25
    assert max(counts) > 0.95 * max(row["count"] for row in rows.values()) and min(counts) < 6
    assert len({rows[frame["image"]]["timestamp"][11:13] for frame in frames}) >= 16
    assert counts not in (sorted(counts), sorted(counts, reverse=True))
    assert {key for frame in frames for key in frame} == {"image", "shown", "caption", "jpeg"}
    assert "no camera called 'hall'" in check("--camera", "hall", status=2)
    shutil.rmtree(tmp_path / "archive")
    assert "still where it was counted" in check(status=2)


def test_typing_by_keyboard_alone_corrects_a_video_camera(check, count, run, toy_model, tmp_path):
    write_video(
        tmp_path / f"archive/{NAME}/a.mp4", times=list(range(0, 300, 10)), draw=lambda n: frame(n, people_in(n))
    )
    count(tmp_path / "archive")
    frames = check("-n", 12)
    truth = [people_in(int(frame["image"].rpartition("#t=")[2]) // 10) for frame in frames]
    with browser_page() as (page, complaints):
        page.goto((tmp_path / "check.html").as_uri())
        assert page.text_content("#caption") == NAME
        for people in truth:
            page.keyboard.type(f"{people}\n")
        rows = saved(page, tmp_path / "counts.csv", "Enter")
    assert (rows, complaints) == ([(frame["image"], n) for frame, n in zip(frames, truth, strict=True)], [])
    outcome = run("calibrate", "--out", count.out, "--model", toy_model, "--counts", tmp_path / "counts.csv")
    assert "checked on 12 frames" in outcome.out
    assert all(row["low"] is not None for row in count.rows())
    assert not {frame["image"] for frame in check()} & {image for image, _ in rows}


def test_heads_are_marked_by_mouse_touch_and_keys(check, count, tmp_path):
    write_day(tmp_path / "archive/gate", range(5))
    count(tmp_path / "archive")
    frames = check()
    with browser_page(390, has_touch=True) as (page, complaints):
        page.goto((tmp_path / "check.html").as_uri())

        def people():
            return page.input_value("#people")

        def go_on():
            page.click("#next")
            page.wait_for_function("() => picture.complete && zoom === 1")

        page.wait_for_function("() => picture.complete")
        for x in (100, 150, 200, 150):
            page.mouse.click(x, 400)
        assert people() == "2"
        page.click("#undo")
        page.mouse.move(100, 400)
        page.mouse.wheel(0, -100)
        page.wait_for_function("() => zoom > 1")
        assert people() == "3"
        page.mouse.down()
        page.mouse.move(90, 400, steps=3)
        page.mouse.up()
        assert people() == "3"
        page.mouse.click(90, 400)
        assert people() == "2"

        go_on()
        page.touchscreen.tap(200, 400)
        touch = page.context.new_cdp_session(page)
        for kind, spread in (("touchStart", 30), ("touchMove", 60), ("touchMove", 90), ("touchEnd", 0)):
            points = [{"x": 200 + side * spread, "y": 400, "id": side + 1} for side in (-1, 1) if spread]
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        assert (people(), page.evaluate("zoom")) == ("1", pytest.approx(3, rel=0.1))

        go_on()
        page.focus("#view")
        for key in ("Space", "Shift+ArrowRight", "Space", "+", "Shift+ArrowDown", "Space", "z"):
            page.keyboard.press(key)
        assert people() == "2"

        go_on()
        page.fill("#people", "ten")
        page.click("#next")
        assert page.text_content("#title") == "Frame 4 of 5"
        page.fill("#people", "0")
        expected = [(frame["image"], n) for frame, n in zip(frames, (2, 1, 2, 0), strict=False)]
        assert saved(page, tmp_path / "counts.csv") == expected
        page.reload()
        assert saved(page, tmp_path / "counts.csv") == expected
        assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert complaints == []


def test_no_slip_of_the_hand_changes_a_count(check, count, tmp_path):
    write_day(tmp_path / "archive/gate", range(5))
    count(tmp_path / "archive")
    check()
    with browser_page(280) as (page, complaints):
        page.goto((tmp_path / "check.html").as_uri())
        page.wait_for_function("() => picture.complete")

        def people():
            return page.input_value("#people")

        for x in range(100, 140, 4):
            page.mouse.click(x, 400)
        page.mouse.dblclick(200, 400)
        page.mouse.move(50, 400)
        page.mouse.down()
        page.mouse.move(60, 400)
        page.mouse.up()
        assert people() == "12"
        page.click("#undo")
        page.keyboard.press("Enter")
        page.keyboard.type("120")
        page.click("#undo")
        assert (page.text_content("#title"), people()) == ("Frame 2 of 5", "")
        page.click("#next")
        page.keyboard.type("200")
        page.wait_for_function("() => picture.complete")
        for x in (100, 150, 200):
            page.mouse.click(x, 400)
        assert (people(), page.text_content("#marked")) == ("203", "with 3 marked")
        saved(page, tmp_path / "counts.csv")
        page.reload()
        page.keyboard.type("\n\nz")
        assert [people for _, people in saved(page, tmp_path / "counts.csv")] == [11, 202]
    assert complaints == []


def test_work_outlasts_a_second_tab_and_a_new_page(check, count, tmp_path):
    write_day(tmp_path / "archive/gate", range(5))
    count(tmp_path / "archive")
    frames, url = check(), (tmp_path / "check.html").as_uri()
    with browser_page() as (page, _):
        page.goto(url)
        with page.expect_popup() as opened:
            page.evaluate("url => { open(url) }", url)
        opened.value.wait_for_load_state()
        page.keyboard.type("7\n8\n")
        opened.value.keyboard.type("\n\n9\n")
        expected = {frame["image"]: people for frame, people in zip(frames, (7, 8, 9), strict=False)}
        page.wait_for_function("() => isCounted(2)")
        assert dict(saved(page, tmp_path / "counts.csv")) == expected
        write_day(tmp_path / "archive/gate", range(5, 9))
        count(tmp_path / "archive")
        assert len(check()) == 9
        page.reload()
        assert dict(saved(page, tmp_path / "counts.csv")) == expected


def answered(path, frames, people_of):
    rows = [f"{frame['image']},{people_of(frame['image'])},{frame['shown']}" for frame in frames]
    path.write_text("\n".join(["image,count,shown", *rows]))
    return path


def test_counts_of_another_region_are_refused(check, site, tmp_path):
    write_day(site.archive / "gate", range(3))
    site.cameras.write_text(CAMERAS_FILE + "    roi: [[0, 0], [128, 0], [128, 192], [0, 192]]")
    site.count()
    counts = answered(tmp_path / "counts.csv", check(), lambda _: 5)
    site.cameras.write_text(CAMERAS_FILE)
    site.count("--recount")
    assert "within another `roi` or `exclude`" in site.calibrate("--counts", counts, status=2)


@pytest.mark.parametrize(
    ("options", "lost", "is_written_over"),
    [(["--no-calibrate"], 36, False), ([], 24, False), (["--no-calibrate"], 40, True)],
)
def test_counts_hold_when_the_recorder_has_deleted_or_replaced_their_frames(
    check, site, count, tmp_path, options, lost, is_written_over
):
    truth = write_day(site.archive / "gate", range(40))
    site.count(*options)
    counts = answered(tmp_path / "counts.csv", check("-n", 14), lambda image: truth[Path(image)])
    for number, path in enumerate(list(truth)[:lost]):
        Image.fromarray(frame(number, 2 * truth[path])).save(path) if is_written_over else path.unlink()
    assert "checked on 14 frames" in site.calibrate("--counts", counts)
    later = write_day(site.archive / "gate", range(40, 46))
    count(*later, "--cameras", site.cameras)
    rows = [row for row in count.rows() if Path(row["source"]) in later]
    assert all(row["low"] is not None for row in rows)
    assert sum(row["count"] for row in rows) == pytest.approx(sum(later.values()), rel=0.1)


def test_the_frames_that_were_counted_are_shown_and_fitted_under_any_options(check, site, count, tmp_path):
    write_video(tmp_path / "archive/gate/a.mp4", 30, 2, draw=lambda n: frame(n, people_in(n)), options={"g": "6"})
    count(tmp_path / "archive", "--every", "2s", "--max-side", 200)
    frames = check()
    assert {own["shown"].split("_")[1] for own in frames} == {row["frame_hash"] for row in count.rows()}
    counts = answered(tmp_path / "counts.csv", frames, lambda image: people_in(2 * int(image.rpartition("=")[2])))
    for options in ([], ["--every", "2s", "--max-side", 200]):
        assert re.search(r"±\d%, checked on 15 frames", site.calibrate("--counts", counts, *options))


@pytest.mark.parametrize("is_recorded", [True, False])
def test_checks_from_two_sittings_correct_rows_of_another_cap(check, site, count, tmp_path, is_recorded):
    truth = write_day(site.archive / "gate", range(12))
    site.count("--no-calibrate", "--max-side", 200)
    if not is_recorded:
        (count.out / "camera-checks/_regions.json").unlink()
    frames = check()
    for given in (frames[:5], frames):
        site.calibrate("--counts", answered(tmp_path / "counts.csv", given, lambda image: truth[Path(image)]))
    assert all(row["low"] is not None for row in count.rows())
