import json
import re
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from pipelines.cli import counting, run_job
from pipelines.report import load
from pipelines.results.table import CountsTable
from pipelines.results.unalerted import unalerted_since
from tests.support.cameras import CAMERAS_FILE, write_day
from tests.support.data import REPOSITORY
from tests.support.processes import free_port
from tests.support.results import START, minutes_table

SECRET = "s3cr/et@+"
NAMES = ("dead", "frozen", "dark", "busy", "fine")


@pytest.fixture
def site(run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOOK_PASSWORD", SECRET)

    class Site:
        port, now = free_port(), int(time.time() - START.timestamp()) // 60
        table = CountsTable.create(str(tmp_path))
        hook = f"json://cpnet:${{HOOK_PASSWORD}}@127.0.0.1:{port}/hook"
        settings = {"alert_after": "5m", "notify": [hook], "cameras": {name: {"limit": 100} for name in NAMES}}  # noqa: RUF012

        def add(self, first, last, is_healthy=False):
            """Frames from `first` to `last` minutes ago."""
            ago = np.arange(first, last, -1)
            for name in NAMES:
                is_faulty = (ago <= 200) & (not is_healthy)
                columns = {
                    "flags": [["dark", "blank"] * bool(own and name == "dark") for own in is_faulty],
                    "frame_hash": np.where(is_faulty & (name == "frozen"), "same", ago.astype(str)).tolist(),
                }
                counts = np.where(is_faulty & (name == "busy") & np.isin(ago // 20, (5, 8)), 130, 20)
                rows = minutes_table(name, self.now - ago, counts, **columns)
                self.table.commit(rows.filter(~(is_faulty & (name == "dead"))), None)

        def status(self, *options):
            (tmp_path / "c.yaml").write_text(yaml.safe_dump(self.settings))
            return run("status", tmp_path, "--cameras", tmp_path / "c.yaml", *options)

        def found(self, *options):
            (answer,) = (outcome := self.status("--json", *options)).rows
            assert (outcome.status, answer["ok"]) == ((4, False) if answer["findings"] else (0, True))
            return sorted((own["kind"], own["name"].rpartition("/")[2]) for own in answer["findings"])

    return Site()


@contextmanager
def webhook(port):
    messages = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            messages.append(body | {"login": self.headers["Authorization"]})
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield messages
        finally:
            server.shutdown()


FAULTS = [("breach", "busy"), ("breach", "busy"), ("dark", "dark"), ("frozen", "frozen"), ("missing", "dead")]


@pytest.mark.parametrize("rows_in_memory", [10**7, 700])
def test_it_names_exactly_what_is_wrong(site, tmp_path, monkeypatch, rows_in_memory):
    monkeypatch.setattr(load, "ROWS_IN_MEMORY", rows_in_memory)
    site.add(600, 0)
    assert site.found("--prometheus", tmp_path / "cpnet.prom") == FAULTS
    assert site.found("--until", "4h") == site.found("--camera", "fine") == []
    assert site.status().out.startswith("medium: busy: 130 people against a limit of 100; possible, from ")
    families = {own.name: own.samples for own in text_string_to_metric_families((tmp_path / "cpnet.prom").read_text())}
    assert {(s.labels["kind"], s.labels["name"]): s.value for s in families["cpnet_findings"]} == {
        own: FAULTS.count(own) for own in FAULTS
    }
    assert families["cpnet_ok"][0].value == 0
    rules = yaml.safe_load((REPOSITORY / "infra/prometheus-rules.yaml").read_text())["groups"][0]["rules"]
    assert {name for rule in rules for name in re.findall(r"cpnet_\w+", rule["expr"])} <= families.keys()


def test_no_data_is_never_all_is_well(site):
    silent = sorted([("no_data", "counts.delta"), *(("missing", name) for name in NAMES)])
    assert ("no_data", "counts.delta") in site.found()
    site.add(3000, 2000, is_healthy=True)
    assert site.found() == [("stale", "counts.delta")]
    assert site.found("--since", "1d") == silent
    site.settings |= {"stale_after": "2d"}
    assert site.found() == []
    assert site.found("--until", "2099-01-01") == [own for own in silent if own[0] == "missing"]


def test_a_recorder_that_is_still_writing_and_a_zone_that_came_later_are_no_faults(site):
    zone = {"size": [9, 9], "zones": {"z": {"polygon": [[0, 0], [5, 0], [5, 5]], "limit": 50}}}
    site.settings = {"longest_file": "30m", "cameras": {"a": zone, "b": {}}}
    site.table.commit(
        minutes_table(
            "a",
            site.now - np.arange(300),
            np.ones(300),
            zones=[[{"name": "z", "count": 1}] * (n < 100) for n in range(300)],
        ),
        None,
    )
    site.table.commit(minutes_table("b", site.now - np.arange(35, 300), np.ones(265)), None)
    assert site.found() == []
    site.table.commit(minutes_table("a", site.now + np.arange(1, 20), np.ones(19)), None)
    assert site.found() == [("missing", "b"), ("zone_not_counted", "a")]


def test_each_finding_is_sent_once_though_the_server_is_down_and_the_period_moves(site, tmp_path):
    site.add(600, 150)
    with webhook(site.port) as first:
        site.status("--notify")
    site.add(150, 60)
    down = site.status("--notify", "-v")
    assert "kept for the next run" in down.err
    site.add(60, 0)
    with webhook(site.port) as later:
        assert site.status("--notify", "--since", "30m").status == 4
        site.status("--notify")
    assert (len(first), len(later)) == (4, 1)
    assert sorted(tuple(own["title"].split()[2::2]) for own in first + later) == FAULTS
    assert later[0]["login"] == "Basic Y3BuZXQ6czNjci9ldEAr"
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"s3cr" not in stored and "s3cr" not in down.out + down.err


@pytest.mark.parametrize(
    ("address", "status", "said"),
    [
        ("json://me:hunter2@127.0.0.1/x", 2, "as ${NAME}"),
        ("json://127.0.0.1/x?apikey=hunter2", 2, "as ${NAME}"),
        ("slack://hunter2/b/${C}", 2, "as ${NAME}"),
        ("json://me@home:hunter2$x@127.0.0.1", 2, "as ${NAME}"),
        ("json://127.0.0.1:1/${NOT_SET}", 4, "NOT_SET is not set"),
        ("nothing://${HOOK_PASSWORD}", 4, "does not know"),
    ],
)
def test_an_unusable_address_is_named_without_its_secret(site, address, status, said):
    site.settings |= {"notify": address}
    outcome = site.status("--notify")
    assert (outcome.status, said in outcome.err) == (status, True)
    assert not re.search("hunter2|s3cr", outcome.err)


def test_the_nightly_job_alerts_and_names_a_camera_that_gave_nothing(tmp_path, toy_model, monkeypatch, capsys):
    write_day(tmp_path / "in/gate", range(2, 7))
    write_day(tmp_path / "in/hall", range(2, 7), view=1)
    port = free_port()
    (tmp_path / "c.yaml").write_text(f"{CAMERAS_FILE}  hall:\nnotify: [json://127.0.0.1:{port}]")
    options = ["--out", tmp_path / "out", "--cameras", tmp_path / "c.yaml", "--model", toy_model, "--settle", "0s"]
    monkeypatch.setattr(sys, "argv", list(map(str, ["count_nightly.py", tmp_path / "in", *options])))

    def night():
        with webhook(port) as messages, pytest.raises(SystemExit, match="0"):
            run_job(counting.count, obj=counting.NIGHTLY)
        return {own["title"].split()[2] for own in messages}

    assert night() == {"breach", "stale"}
    write_day(tmp_path / "in/gate", range(7, 11))
    assert "missing" in night()
    assert "gave no new frame: hall" in capsys.readouterr().out


def test_a_mended_address_a_worse_breach_and_a_later_one_are_each_sent(site):
    site.settings = {"notify": [f"json://127.0.0.1:{free_port()}"], "cameras": {"a": {"limit": 100}}}

    def night(first, last, people):
        site.table.commit(
            minutes_table("a", site.now - np.arange(last + 1, first + 1), [people] * (first - last)), None
        )
        with webhook(site.port) as messages:
            site.status("--notify", "--since", f"{first + 1}m")
        return [own["title"] for own in messages if "breach" in own["title"]]

    assert night(300, 280, 101) == []
    site.settings["notify"] = [f"json://127.0.0.1:{site.port}"]
    assert night(280, 260, 102) == ["cpnet, medium: breach at a"]
    assert night(260, 240, 900) == ["cpnet, high: breach at a"]
    assert night(240, 220, 900) == night(220, 100, 5) == []
    assert night(100, 80, 900) == ["cpnet, high: breach at a"]


def test_old_footage_that_a_killed_night_stored_is_alerted_on_the_next(tmp_path, toy_model, monkeypatch):
    write_day(tmp_path / "in/gate", range(2, 7))
    port = free_port()
    (tmp_path / "c.yaml").write_text(f"{CAMERAS_FILE}notify: [json://127.0.0.1:{port}]")
    options = ["--out", tmp_path / "out", "--cameras", tmp_path / "c.yaml", "--model", toy_model, "--settle", "0s"]
    monkeypatch.setattr(sys, "argv", list(map(str, ["count_nightly.py", tmp_path / "in", *options])))
    with monkeypatch.context() as killed, pytest.raises(SystemExit):
        killed.setattr("pipelines.report.alerts.notify_after_count", lambda *_: None)
        run_job(counting.count, obj=counting.NIGHTLY)
    with webhook(port) as messages, pytest.raises(SystemExit):
        run_job(counting.count, obj=counting.NIGHTLY)
    assert "breach" in {own["title"].split()[2] for own in messages}
    assert not unalerted_since(tmp_path / "out")
