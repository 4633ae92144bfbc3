from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cpnet.cameras.config import Cameras, parse_cameras
from cpnet.cameras.origin import find_origin, folder_span
from cpnet.errors import UsageError
from cpnet.media.times import parse_duration

BERLIN = "path: '{camera}/%Y-%m-%d/%H.%M.%S.mp4'\ntimezone: Europe/Berlin\n"
MINUTE = timedelta(minutes=1)


def origin(text, path):
    return find_origin(parse_cameras(text.encode(), "c.yaml"), f"/root/{path}", "/root")


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@given(st.datetimes(datetime(2020, 1, 1), datetime(2030, 1, 1)), st.sampled_from(["Europe/Berlin", "America/Santiago"]))
def test_a_recorders_local_name_leads_back_to_the_true_time(moment, zone):
    moment = moment.replace(microsecond=0, tzinfo=UTC)
    found = origin(
        BERLIN.replace("Europe/Berlin", zone), f"{moment.astimezone(ZoneInfo(zone)):gate/%Y-%m-%d/%H.%M.%S}.MP4"
    )
    assert (found.camera, found.start(None, "", (moment + MINUTE).timestamp(), MINUTE).utc) == ("gate", moment)


def test_the_hour_that_comes_twice():
    found = origin(BERLIN, "gate/2025-10-26/02.30.00.mp4")
    first, second, long_after = utc("2025-10-26 00:30"), utc("2025-10-26 01:30"), utc("2026-01-01").timestamp()
    for truth in (first, second):
        by_container = found.start(truth, "container", long_after, MINUTE)
        by_file_time = found.start(None, "", (truth + 60 * MINUTE).timestamp(), 60 * MINUTE)
        assert (
            (by_container.utc, by_container.ambiguous) == (by_file_time.utc, by_file_time.ambiguous) == (truth, False)
        )
    assert found.start(None, "", long_after, MINUTE).ambiguous


def test_the_files_modification_time_is_never_its_timestamp():
    assert find_origin(Cameras(), "/root/gate/a.mp4", "/root").start(None, "", 1.7e9, MINUTE).utc is None


@pytest.mark.parametrize(
    ("template", "path", "start", "end"),
    [
        ("{camera}_%s.ts", "north_gate_1736496000.ts", "2025-01-10 08:00", None),
        ("{camera}/%d-%m-%y %H%M%S%z.jpg", "north_gate/10-01-25 090000+0100.jpg", "2025-01-10 08:00", None),
        ("%Y/{camera}/%Y%m%d_%H%M%S.%f.jpg", "2025/north_gate/20250110_080000.5.jpg", "2025-01-10 08:00:00.5", None),
        (
            "{camera}\\%Y-%m-%d\\%H.%M-{end:%H.%M}*",
            "north_gate/2025-01-10/23.50-00.10[R].dav",
            "2025-01-10 23:50",
            "2025-01-11 00:10:01",
        ),
    ],
)
def test_templates(template, path, start, end):
    found = origin(f"path: '{template}'\ntimezone: utc", path)
    assert (found.camera, found.span()) == ("north_gate", (utc(start), end and utc(end)))


def test_a_path_that_names_no_real_date_falls_back_on_its_folder():
    found = origin(BERLIN, "site/gate/2025-13-45/08.00.00.mp4")
    assert (found.camera, found.reading) == ("gate", None)


def test_a_camera_can_have_its_own_path_zone_and_interval():
    text = (
        BERLIN + "cameras:\n  01: {timezone: Asia/Tokyo}\n  No:\n    path: 'nvr/ch2_%Y%m%d%H%M%S.mp4'\n    every: 1m\n"
    )
    assert origin(text, "01/2025-01-10/09.00.00.mp4").span()[0] == utc("2025-01-10 00:00")
    other = origin(text, "nvr/ch2_20250110090000.mp4")
    assert (other.camera, other.settings.every, other.span()[0]) == ("No", MINUTE, utc("2025-01-10 08:00"))


def test_dated_folders():
    cameras = parse_cameras(BERLIN.replace("%Y-%m-%d", "%d.%m.%Y").encode() + b"longest_file: 1h", "c.yaml")
    assert folder_span(cameras, "/r/gate/10.01.2025", "/r") == (utc("2025-01-09 23:00"), utc("2025-01-11 00:00"))
    assert folder_span(cameras, "/r/gate", "/r") is folder_span(cameras, "/r/backup-2025-01-10", "/r") is None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_with_accents(encoding):
    text = (BERLIN + "cameras:\n  Entre\u0301e: {every: 5s}\n").replace("\n", "  \r\n")
    found = find_origin(parse_cameras(text.encode(encoding), "c.yaml"), "/r/Entr\xe9e/2025-01-10/08.00.00.mp4", "/r")
    assert found.settings.every == timedelta(seconds=5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BERLIN + "evry: 5s", "line 3: unknown key 'evry'; did you mean every?"),
        (BERLIN + "timezone: UTC", "line 3: 'timezone' is given twice"),
        (BERLIN.replace("Berlin", "Berlim"), "line 2: .* did you mean Europe/Berlin?"),
        (BERLIN.replace("'", ""), "line 1: .*single quotes"),
        (BERLIN.replace("'", "\u2019"), "line 1: .*typographic"),
        (BERLIN.replace("%Y", "%q"), "line 1: .*unknown field %q"),
        (BERLIN.replace("%Y-", ""), "line 1: .*whole date"),
        (BERLIN.splitlines()[0], "line 1: .*needs `timezone`"),
        ("every: 1,5s", "line 1: '1,5s' is not a duration"),
        ("cameras:\n\tgate:", "line 2: .*indent with spaces"),
        ("", "line 1: the file is empty"),
    ],
)
def test_a_mistake_names_its_file_line_and_cause(text, message):
    with pytest.raises(UsageError, match=f"c.yaml, {message}"):
        parse_cameras(text.encode(), "c.yaml")


@pytest.mark.parametrize(("text", "seconds"), [("10", 10), ("0.5s", 0.5), ("250ms", 0.25), ("1h 30 MIN", 5400)])
def test_durations(text, seconds):
    assert parse_duration(text).total_seconds() == seconds


@pytest.mark.parametrize(
    ("template", "name", "moment"),
    [
        ("{camera} %m-%d-%Y, %I.%M.%S %p.mp4", "Gate 3-2-2026, 12.30.00 AM.mp4", "2026-03-02 00:30"),
        ("{camera} %m-%d-%Y, %I.%M.%S %p.mp4", "Gate 3-2-2026, 8.00.00 pm.mp4", "2026-03-02 20:00"),
        ("{camera} %m-%d-%Y, %I.%M.%S %p.mp4", "Gate 12-02-2026, 12.05.00 PM.mp4", "2026-12-02 12:05"),
        ("{camera} %m-%d-%Y, %I.%M.%S %p.mp4", "Gate 3-2-2026, 13.00.00 PM.mp4", None),
        ("%d%b%Y/%H.jpg", "7MAR2026/9.jpg", "2026-03-07 09:00"),
        ("%B %d %Y %H.jpg", "September 7 2026 09.jpg", "2026-09-07 09:00"),
        ("%Q.jpg", "1772409600250.jpg", "2026-03-02 00:00:00.25"),
        ("%Y%m%d%H.jpg", "202611109.jpg", None),
    ],
)
def test_a_template_reads_twelve_hour_clocks_names_and_unpadded_fields(template, name, moment):
    found = origin(f"path: '{template}'\ntimezone: UTC", name)
    assert found.start(None, "", 0, MINUTE).utc == (moment and utc(moment))


def test_cameras_can_share_settings_through_yamls_merge_key():
    text = "cameras:\n  a: &usual {limit: 5, every: 1m}\n  b: {limit: 9, <<: *usual}\n"
    camera = parse_cameras(text.encode(), "c.yaml").named["b"]
    assert (camera.view.limit, camera.every) == (9, MINUTE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cameras: {a: {area_m2: 1.200}}", "1.200 is ambiguous"),
        ("path: '%Y%m%d %I.mp4'", "both %I and %p"),
        ("cameras: &all {<<: *all}", "over the limit"),
        ("a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "over the limit"),
    ],
)
def test_what_is_ambiguous_or_endless_is_refused(text, message):
    with pytest.raises(UsageError, match=message):
        parse_cameras(text.encode(), "c.yaml")
