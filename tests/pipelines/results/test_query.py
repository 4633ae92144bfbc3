import csv

import pyarrow.parquet as pq

from tests.support.footage import write_photo


def test_results_are_filtered_and_exported_with_text_kept_as_text(count, run, tmp_path, place):
    for camera, hour in (("=cmd()", 8), ("o'neill", 8), ("o'neill", 9), ("o'neill", 10)):
        write_photo(tmp_path / f"in/{camera}/{hour}.jpg", hour, taken=f"2025:01:10 {hour:02}:00:00")
    count(tmp_path / "in")
    (row,) = count.rows("--camera", "o'neill", "--since", "2025-01-10 09:00", "--until", "2025-01-10T11:00+01:00")
    assert row["timestamp"] == "2025-01-10T09:00:00+00:00"
    assert "no camera called" in run("results", count.out, "--camera", "oneill").err
    assert run("results", count.out, "--to", f"{place.url}/flat.parquet").status == 0
    assert pq.read_table(f"{place.url}/flat.parquet")["count"].to_pylist() == [row["count"] for row in count.rows()]
    run("results", count.out, "--to", tmp_path / "flat.csv")
    with open(tmp_path / "flat.csv", newline="") as file:
        flat = list(csv.DictReader(file))
    assert [line["camera"] for line in flat] == ["'=cmd()", *["o'neill"] * 3]
    assert [float(line["count"]) for line in flat] == [row["count"] for row in count.rows()]
