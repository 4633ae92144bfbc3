import numpy as np
import pytest
import yaml
from PIL import Image

from pipelines.footage.cameras_file import read_cameras
from tests.support.cameras import SIZE, write_day
from tests.support.results import SCRIPT, browser_page

CAMERAS = f"""
path: '{{camera}}/%Y-%m-%d_%H.%M.%S.jpg'
timezone: Europe/Berlin
notify: ['json://127.0.0.1/${{HOOK}}']
cameras:
  gate: &shared
    limit: 20
  '{SCRIPT}':
    <<: *shared
    size: [1, 1]
    roi: [[0, 0.25], [1, 0.25], [1, 1], [0, 1]]
  007:
groups:
  all: {{cameras: [gate, 007]}}
"""
GROUND = {"pixels": [[20, 180], [240, 180], [200, 60], [60, 60]], "metres": [[0, 0], [12, 0], [12, 30], [0, 30]]}


@pytest.mark.parametrize("width", [1280, 390])
def test_a_zone_that_is_drawn_counts_as_one_that_is_typed(run, toy_model, tmp_path, width):
    write_day(tmp_path / "in/gate", range(4))
    (before := tmp_path / "before.yaml").write_text(CAMERAS)
    assert run("zones", tmp_path / "in", "--cameras", before, "--out", tmp_path, "--model", toy_model).status == 0
    is_phone = width < 500
    with browser_page(width, has_touch=is_phone) as (page, complaints):
        page.goto((tmp_path / "zones.html").as_uri())

        def spot(point):
            page.evaluate("scrollTo(0, 0)")
            return page.evaluate(
                "p => { const {x, y} = new DOMPoint(...p).matrixTransform(view.getScreenCTM()); return [x, y] }", point
            )

        def draw(button, points):
            page.get_by_role("button", name=button).click()
            for point in points:
                (page.touchscreen.tap if is_phone else page.mouse.click)(*spot(point))

        def drag(start, end):
            if is_phone:
                touch = page.context.new_cdp_session(page)
                for kind, points in (
                    ("touchStart", [start]),
                    ("touchMove", [np.add(start, end) / 2]),
                    ("touchMove", [end]),
                    ("touchEnd", []),
                ):
                    touches = [dict(zip("xy", spot(list(map(float, own))), strict=True)) for own in points]
                    touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touches})
                return
            page.mouse.move(*spot(start))
            page.mouse.down()
            page.mouse.move(*spot(end), steps=3)
            page.mouse.up()

        draw("Set ground points", GROUND["pixels"])
        assert page.is_disabled("#save")
        for field, metres in zip(page.locator("li input").all(), np.ravel(GROUND["metres"]), strict=True):
            field.fill(str(metres))
        draw("Exclude a part", [[0, 0], [60, 0], [0, 50], [0, 0]])
        draw("Add a zone", [[4, 4], [40, 4], [4, 30], [4, 4]])
        assert "outside what is counted" in page.inner_text("#shapes")
        page.locator("li").last.get_by_role("button").click()
        draw("Add a zone", [[30, 90], [130, 90], [200, 20]])
        page.click("#undo")
        for point in ([130, 170], [30, 170], [30, 90]):
            (page.touchscreen.tap if is_phone else page.mouse.click)(*spot(point))
        drag([80, 130], [81, 130])
        drag([130, 90], [160, 70])
        drag([80, 130], [90, 140])
        drag([40, 100], [200, 130])
        assert "crosses itself" in page.inner_text("#shapes")
        page.click("#undo")
        page.locator("li").last.locator("[name=name]").fill(SCRIPT)
        page.locator("li").last.locator("[name=limit]").fill("2/m2")
        page.locator("[data-corner='3']").press("ArrowUp")
        shown = page.locator("li small").last.inner_text()
        with page.expect_download() as download:
            page.click("#save")
        download.value.save_as(drawn := tmp_path / "drawn.yaml")
        assert (page.evaluate("document.documentElement.scrollWidth"), complaints) == (width, [])

    typed = yaml.load(CAMERAS.replace("<<: *shared", "limit: 20"), yaml.BaseLoader)
    zone = {"polygon": [[40, 100], [170, 80], [140, 180], [40, 179]], "limit": "2/m2"}
    geometry = {"size": list(SIZE), "ground": GROUND, "exclude": {"x": [[0, 0], [60, 0], [0, 50]]}}
    typed["cameras"]["gate"] |= geometry | {"zones": {SCRIPT: zone}}
    before.write_text(yaml.safe_dump(typed))
    ours, theirs = read_cameras(drawn), read_cameras(before)
    assert {name: own.view for name, own in ours.named.items()} == {n: own.view for n, own in theirs.named.items()}
    assert (ours.groups, ours.notify, ours.default.path.text) == (
        theirs.groups,
        theirs.notify,
        theirs.default.path.text,
    )
    assert shown == f"{theirs.named['gate'].view.zones[0].area_m2:.1f} m²"
    one, other = (
        run("count", tmp_path / "in", "--cameras", own, "--model", toy_model, "--json") for own in (drawn, before)
    )
    assert one.rows == other.rows and one.rows[-1]["zones"][0]["count"] > 1

    run("zones", tmp_path / "in", "--cameras", drawn, "--out", tmp_path, "--model", toy_model)
    with Image.open(tmp_path / "gate.png") as picture:
        assert (picture.size, picture.getpixel((240, 180))) == (SIZE, (255, 145, 0))
