import csv
import re

import numpy as np
import pandas as pd
import pytest

from pipelines.results.cameras import keep_cameras
from pipelines.results.table import CountsTable
from tests.support.results import minutes_table

CAMERAS = """
display_timezone: {}
every: 5m
cameras:
  a:
    size: [9, 9]
    area_m2: 50
    zones:
      '=queue': {{polygon: [[0, 0], [5, 0], [5, 5]], area_m2: 4}}
  b: {{area_m2: 30}}
groups:
  both: {{cameras: [a, b]}}
"""


@pytest.fixture
def results(tmp_path):
    def results(zone, first_day):
        rng, table = np.random.default_rng(0), CountsTable.create(str(tmp_path))
        minutes = np.delete(1440 * first_day + np.arange(0, 4 * 1440, 5), [3, 500, *range(700, 730)])
        for name in "ab":
            counts = rng.uniform(0, 99, len(minutes))
            zones = [[{"name": "=queue", "count": count / 3}] * (name == "a") for count in counts]
            table.commit(minutes_table(name, minutes, counts, zones=zones), None)
        (tmp_path / "c.yaml").write_text(CAMERAS.format(zone))
        keep_cameras(tmp_path, tmp_path / "c.yaml")
        return tmp_path

    return results


@pytest.mark.parametrize(
    ("zone", "first_day"), [("Europe/Berlin", 81), ("Europe/Berlin", 291), ("America/St_Johns", 298)]
)
@pytest.mark.parametrize(("by", "rule"), [("15m", "15min"), ("1h", "1h"), ("1d", "1D")])
def test_periods_agree_with_pandas_across_daylight_saving(run, results, zone, first_day, by, rule):
    folder = results(zone, first_day)
    flat = pd.DataFrame(run("results", folder, "--json").rows)
    counts = flat.pivot(index="timestamp", columns="camera", values="count")
    counts.index = pd.to_datetime(counts.index).tz_convert(zone)
    places = {("a", None, None): (counts.a, 50), ("a", "=queue", None): (counts.a / 3, 4)}
    places |= {("b", None, None): (counts.b, 30), (None, None, "both"): (counts.a + counts.b, 80)}
    rows = run("results", folder, "--by", by, "--json").rows
    assert {(row["camera"], row["zone"], row["group"]) for row in rows} == places.keys()
    for place, (series, area) in places.items():
        expected = series.resample(rule).agg(["mean", "max", "count"])
        own = pd.DataFrame([row for row in rows if (row["camera"], row["zone"], row["group"]) == place])
        assert own.start.tolist() == [start.isoformat() for start in expected.index]
        seconds = (pd.to_datetime(own.end, utc=True) - pd.to_datetime(own.start, utc=True)).dt.total_seconds()
        found = own[["mean", "peak", "peak_per_m2", "coverage"]].to_numpy(float).T
        wanted = [
            expected["mean"],
            expected["max"],
            expected["max"] / area,
            300 * expected["count"].to_numpy() / seconds,
        ]
        np.testing.assert_allclose(found, wanted, atol=1e-9)
    assert by != "1d" or {23 * 3600, 25 * 3600} & set(seconds)


def test_exports_show_local_time_and_keep_text_as_text(run, results):
    folder = results("Europe/Berlin", 0)
    for name, options in (("flat", ()), ("hours", ("--by", "1h"))):
        for suffix in ("csv", "parquet"):
            assert run("results", folder, *options, "--to", folder / f"{name}.{suffix}").status == 0
    flat, hours = (
        list(csv.DictReader((folder / f"{name}.csv").read_text().splitlines())) for name in ("flat", "hours")
    )
    assert (flat[0]["timestamp"], flat[0]["local_time"]) == ("2025-01-06T00:00:00+00:00", "2025-01-06T01:00:00+01:00")
    assert (hours[0]["start"], {row["zone"] for row in hours}) == ("2025-01-06T01:00:00+01:00", {"", "'=queue"})
    assert pd.read_parquet(folder / "flat.parquet").local_time[0].hour == 1
    assert pd.read_parquet(folder / "hours.parquet")["mean"][0] == pytest.approx(float(hours[0]["mean"]))
    assert re.search(r"2025-01-06T00:00:00\+01:00 .* 95% +a / =queue", run("results", folder, "--by", "1d").out)
    assert [run("results", folder, "--by", by).status for by in ("7m", "5h", "1s", "often", "6h", "7d")] == [2] * 4 + [
        0
    ] * 2
