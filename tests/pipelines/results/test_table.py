import pyarrow as pa
import pytest

from pipelines.results.table import SCHEMA, CountsTable, RivalRunError


def test_of_two_first_runs_the_second_to_commit_stops_even_if_it_created_later(tmp_path):
    rows = pa.Table.from_pylist([{"source": "a.jpg", "path_day": "undated"}], SCHEMA)
    CountsTable.create(tmp_path).commit(rows, None)
    with pytest.raises(RivalRunError):
        CountsTable.create(tmp_path).commit(rows, None)
    assert CountsTable.open(tmp_path).scan(["source"]).read_all().num_rows == 1
