"""Any sequence of housekeeping and partial counts, against an independent model of the archive."""

import itertools
import shutil
import tarfile
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from pipelines import Execution, Footage, count_archive, read_results
from pipelines.results.table import CountsTable
from tests.support.footage import scene, write_photo, write_video

TEMPLATE = "path: '{camera}/%Y-%m-%d/%H.%M.%S.*'\ntimezone: UTC\n"
choices = st.integers(0, 11)


class Killed(Exception):
    pass


@dataclass
class Recording:
    """Its start is its own, so a row's time says whose it is."""

    number: int
    camera: str
    day: int
    seconds: int
    """Zero for a photo."""
    is_packed: bool = False

    @property
    def start(self):
        return datetime(2025, 1, 10 + self.day, tzinfo=UTC) + timedelta(minutes=20 * self.number)

    @property
    def times(self):
        return [self.start + timedelta(seconds=second) for second in range(0, self.seconds or 1, 10)]


class Archive(RuleBasedStateMachine):
    def __init__(self, model):
        super().__init__()
        self.model, self.folder = model, Path(tempfile.mkdtemp()).resolve()
        self.root, self.names = self.folder / "archive", (f"name{n}" for n in itertools.count())
        self.cameras, self.present, self.deleted = ["gate", "hall"], [], []

    def pick(self, choice, wanted=lambda _: True):
        fitting = list(filter(wanted, self.present))
        return fitting[choice % len(fitting)] if fitting else None

    def path(self, recording):
        suffix = "mkv" if recording.seconds else "jpg"
        return self.root / recording.camera / f"{recording.start:%Y-%m-%d/%H.%M.%S}.{suffix}"

    def write(self, recording):
        if recording.seconds:
            created, draw = recording.start.isoformat(), scene(recording.number)
            write_video(self.path(recording), recording.seconds, 1, draw=draw, created=created, options={"bf": "0"})
        else:
            write_photo(self.path(recording), recording.number, taken=f"{recording.start:%Y:%m:%d %H:%M:%S}")

    @initialize(settings=st.sampled_from([TEMPLATE, "timezone: UTC"]))
    def begin(self, settings):
        (self.folder / "cameras.yaml").write_text(settings)
        for camera, seconds in ((0, 0), (0, 25), (1, 25)):
            self.add(camera, 0, seconds)
        self.count(self.root)

    @rule(camera=st.integers(0, 1), day=st.integers(0, 1), seconds=st.sampled_from([0, 15, 400]))
    def add(self, camera, day, seconds):
        self.present.append(Recording(len(self.present) + len(self.deleted), self.cameras[camera], day, seconds))
        self.write(self.present[-1])

    @rule(choice=choices)
    def grow(self, choice):
        if recording := self.pick(choice, lambda own: own.seconds and not own.is_packed):
            recording.seconds += 20
            self.write(recording)

    @rule(by_copying=st.booleans())
    def move(self, by_copying):
        old, self.root = self.root, self.folder / next(self.names)
        if by_copying:
            shutil.copytree(old, self.root, copy_function=shutil.copyfile)
            shutil.rmtree(old)
        else:
            old.rename(self.root)

    @rule(camera=st.integers(0, 1))
    def rename(self, camera):
        old, self.cameras[camera] = self.cameras[camera], (new := next(self.names))
        (self.root / old).rename(self.root / new)
        for recording in self.present:
            recording.camera = new if recording.camera == old else recording.camera

    @rule(choice=choices)
    def pack(self, choice):
        if chosen := self.pick(choice, lambda own: not own.is_packed):
            day = self.path(chosen).parent
            with tarfile.open(day.with_suffix(".tar"), "a") as tar:
                for recording in self.present:
                    if not recording.is_packed and self.path(recording).parent == day:
                        tar.add(self.path(recording), f"{day.name}/{self.path(recording).name}")
                        recording.is_packed = True
            shutil.rmtree(day)

    @precondition(lambda self: len(self.present) > 1)
    @rule(choice=choices)
    def delete(self, choice):
        if recording := self.pick(choice, lambda own: not own.is_packed):
            self.path(recording).unlink()
            self.present.remove(recording)
            self.deleted.append(recording)

    @rule(choice=choices, depth=st.integers(0, 2), commits=st.sampled_from([0, 1, 2, 99]))
    def count_a_part(self, choice, depth, commits):
        recording, commit, numbers = self.pick(choice), CountsTable.commit, itertools.count()
        day = self.path(recording).parent

        def until_killed(*arguments):
            if next(numbers) >= commits:
                raise Killed
            commit(*arguments)

        with patch.object(CountsTable, "commit", until_killed), suppress(Killed):
            self.count([self.root, day.parent, day.with_suffix(".tar" * recording.is_packed)][depth])

    def count(self, source):
        footage = Footage.select(source, cameras=self.folder / "cameras.yaml")
        return count_archive(footage, self.folder / "results", self.model, Execution(engine="local", commit_every_s=0))

    def teardown(self):
        if self.present:
            self.count(self.root)
            rows = read_results(self.folder / "results").read_all().to_pylist()
            assert {row["status"] for row in rows} == {"ok"}
            assert max(Counter(row["timestamp"] for row in rows).values()) == 1
            gone = {time for recording in self.deleted for time in recording.times}
            expected = {time: recording.camera for recording in self.present for time in recording.times}
            assert {row["timestamp"]: row["camera"] for row in rows if row["timestamp"] not in gone} == expected
            assert self.count(self.root).frames.counted == 0
        shutil.rmtree(self.folder)


@pytest.mark.parametrize("examples", [4, pytest.param(25, marks=pytest.mark.slow)])
def test_the_table_holds_each_frame_once_under_its_camera(toy_model, examples):
    with patch("pipelines.count.record._record"):
        limits = settings(max_examples=examples, stateful_step_count=14)
        run_state_machine_as_test(lambda: Archive(toy_model), settings=limits)
