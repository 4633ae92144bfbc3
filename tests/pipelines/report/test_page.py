import io
import re

import numpy as np
import pytest
from pypdf import PdfReader

from pipelines.results.table import CountsTable
from tests.support.cameras import CAMERAS_FILE, write_day
from tests.support.results import SCRIPT, browser_page, minutes_table

DAY = 1440
AUTUMN = 293 * DAY  # The clocks go back at 01:00 UTC on that day, 26 October.


def cells(page):
    return [row.locator("td").all_inner_texts() for row in page.locator("#findings tbody tr").all()]


def drawn(page, section):
    (card := page.locator(".occupancy").nth(section)).scroll_into_view_if_needed()
    card.locator(".timeline").scroll_into_view_if_needed()
    card.locator(".week svg").wait_for()
    page.wait_for_timeout(100)  # A scroll hides the tooltip.
    return card


@pytest.fixture
def page_of(run, tmp_path):
    def page_of(settings, *arguments, **cameras):
        table = CountsTable.create(str(tmp_path))
        for name, (minutes, counts) in cameras.items():
            table.commit(minutes_table(name, minutes, np.broadcast_to(counts, len(minutes))), None)
        (tmp_path / "c.yaml").write_text(f"display_timezone: Europe/Berlin\n{settings}")
        assert run("report", tmp_path, "--cameras", tmp_path / "c.yaml", *arguments).status == 0
        return (tmp_path / "report.html").as_uri()

    return page_of


@pytest.mark.parametrize("width", [1280, 375])
def test_findings_sort_and_filter_and_names_stay_text(report, width):
    with browser_page(width) as (page, complaints):
        page.goto((report / "report.html").as_uri())
        rows = [
            (place, what.split(";")[0], lasted) for _, place, what, _, lasted in cells(page) if what != "no new frame"
        ]
        assert rows == [
            ("gate", "90 people against a limit of 50", "10 min"),
            (f"gate / {SCRIPT}", "45 people (4.50/m²) against a limit of 30", "10 min"),
            ("site", "120 people against a limit of 100", "10 min"),
            (SCRIPT, "missing", "10 h"),
            ("=cmd()", "missing", "1 h"),
            ("gate", "dark", "30 min"),
            ("=cmd()", "frozen", "20 min"),
            (f"{SCRIPT}.mp4", "failed: cut short", ""),
        ]
        page.fill("#where", "CMD")
        page.get_by_role("button", name="What").press("Enter")
        assert [row[2] for row in cells(page)] == ["frozen", "missing"]
        page.select_option("#kind", "missing")
        assert [row[3] for row in cells(page)] == ["Mon 6 Jan 07:40 CET"]
        gate = [drawn(page, section) for section in range(4)][-1]
        assert "from Mon 6 Jan 06:00 CET, second" in gate.inner_text()
        assert (gate.locator(".change").count(), gate.locator(".fault").count()) == (1, 1)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert complaints == []


def test_one_range_for_all_charts_and_values_by_mouse_and_keys(report):
    with browser_page() as (page, complaints):
        page.goto((report / "report.html").as_uri())
        gate, tooltip = drawn(page, 3), page.locator("#tooltip")
        box = gate.locator(".timeline").bounding_box()

        def point_at(share):
            page.mouse.move(box["x"] + 42 + share * (box["width"] - 50), box["y"] + 100)

        point_at(0.0524)
        page.mouse.down()
        point_at(0.2016)
        page.mouse.up()
        assert (page.input_value("#from"), page.input_value("#to")) == ("2025-01-06T01:30", "2025-01-06T03:00")
        assert "dark" not in [row[2] for row in cells(page)]
        gate.locator(".timeline").hover(position={"x": 42 + 35 / 90 * (box["width"] - 50), "y": 100})
        assert tooltip.inner_text() == "Mon 6 Jan 02:05 CET\npeak: 90\nmean: 90"
        assert re.findall(r"\d\d:\d\d", drawn(page, 0).locator(".timeline svg").text_content())[-1] == "03:00"

        page.check("#per-area")
        page.mouse.move(0, 0)
        drawn(page, 3).locator("input").last.check()
        drawn(page, 3).locator(".timeline").focus()
        for key in ("Escape", "Home", "ArrowRight"):
            page.keyboard.press(key)
        assert tooltip.inner_text() == "Mon 6 Jan 01:01 CET\npeak: 1\nmean: 1"
        page.keyboard.press("Tab")
        for key in ("ArrowRight", "ArrowRight"):
            page.keyboard.press(key)
        assert tooltip.inner_text() == "Mon 01:00: 1"
        assert complaints == []


def test_on_a_phone_a_swipe_over_a_chart_scrolls_and_takes_the_tooltip_away(report):
    with browser_page(375, has_touch=True, is_mobile=True) as (page, complaints):
        page.goto((report / "report.html").as_uri())
        (chart := drawn(page, 0).locator(".timeline")).tap()
        assert page.is_visible("#tooltip")
        box, before, touch = chart.bounding_box(), page.evaluate("scrollY"), page.context.new_cdp_session(page)
        for kind, rise in [("touchStart", 0), *(("touchMove", 20 * step) for step in range(1, 8))]:
            point = {"x": 200, "y": box["y"] + 200 - rise}
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        page.wait_for_function(f"() => scrollY > {before + 50}")
        assert (page.is_visible("#tooltip"), complaints) == (False, [])


def test_the_printed_page_has_every_breach_severest_first_and_the_peaks(page_of):
    counts = np.full(41 * 60, 10.0)
    for hour in range(40):
        counts[60 * hour : 60 * hour + 50 - hour] = 290.3 + hour * (hour > 0)
    counts[-2:] = 900
    url = page_of("cameras: {a: {limit: 290}}", "--until", "2025-01-07T18:00", a=(np.arange(len(counts)), counts))
    with browser_page(375) as (page, complaints):
        page.goto(url)
        assert (len(cells(page)), cells(page)[0][:3]) == (
            25,
            ["high", "a", "900 people against a limit of 290; possible"],
        )
        text = " ".join(own.extract_text() for own in PdfReader(io.BytesIO(page.pdf(format="A4"))).pages)
    assert text.count("against a limit of 290") == 41
    assert "290.3 people" in text and "Peaks" in text
    assert complaints == []


def test_a_brief_outage_in_a_month_shows_and_days_and_cameras_compare(page_of):
    minutes = np.arange(-10 * DAY, 20 * DAY)
    lost = (minutes >= 300) & (minutes < 410)
    url = page_of("", a=(minutes[~lost], 100 + (minutes[~lost] + 60) // DAY), b=(minutes, 7))
    with browser_page() as (page, complaints):
        page.goto(url)
        assert "Fri 27 Dec 2024 01:00 CET to Sun 26 Jan 2025 01:00 CET" in page.inner_text("header")
        assert ["medium", "a", "missing", "Mon 6 Jan 2025 06:00 CET", "1 h 50 min"] in cells(page)
        assert drawn(page, 0).locator(".fault").bounding_box()["width"] >= 2

        def compared():
            page.locator("#compare .timeline").scroll_into_view_if_needed()
            page.wait_for_timeout(100)
            page.locator("#compare .timeline").hover()
            return page.inner_text("#tooltip").splitlines()[1:]

        assert compared()[1] == "b: 7"
        page.select_option("#second-place", "0")
        page.select_option("#first-day", label="Sat 11 Jan 2025")
        page.select_option("#second-day", label="Sat 4 Jan 2025")
        assert compared() == ["a, Sat 11 Jan 2025: 105", "a, Sat 4 Jan 2025: 98"]
        assert complaints == []


def test_the_hour_that_comes_twice_is_drawn_twice(page_of):
    with browser_page() as (page, _):
        page.goto(page_of("", a=(AUTUMN + np.arange(-120, 240), 5)))
        chart = drawn(page, 0).locator(".timeline")
        assert re.findall(r"0[23]:00 CES?T", chart.text_content()) == ["02:00 CEST", "02:00 CET", "03:00 CET"]
        across = [float(x) for x in re.findall(r"H([\d.]+)", chart.locator("[data-line=mean]").get_attribute("d"))]
        assert len(across) == 360 and across == sorted(across)


def test_a_period_without_frames_shows_nothing_green(page_of):
    with browser_page() as (page, complaints):
        page.goto(page_of("cameras: {a: {limit: 9}}", "--since", "1d", a=(np.arange(60), 5)))
        assert "No frames" in page.inner_text(".tiles")
        drawn(page, 0)
        assert (page.locator(".good").count(), complaints) == (0, [])


def test_a_breach_opens_its_picture(count, run, tmp_path):
    write_day(tmp_path / "archive/gate", range(12))
    (tmp_path / "c.yaml").write_text(CAMERAS_FILE)
    count(tmp_path / "archive", "--cameras", tmp_path / "c.yaml", "--keep-peaks")
    run("report", count.out)
    with browser_page() as (page, complaints):
        page.goto((count.out / "report.html").as_uri())
        page.select_option("#kind", "breach")
        assert page.locator("#findings [data-picture]").count() == len(cells(page)) > 1
        page.get_by_role("button", name="Picture").first.click()
        page.wait_for_function("() => document.querySelector('dialog[open] img').naturalWidth === 256")
        assert complaints == []
