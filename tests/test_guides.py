"""Runs every command of every guide, on generated data that has the guide's names."""

import re
import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest

from pipelines.datasets.synthetic import write_dataset
from pipelines.footage.cameras_file import read_cameras
from tests.support.cameras import frame
from tests.support.data import REPOSITORY
from tests.support.datasets import write_pair
from tests.support.footage import write_photo, write_video

DOCS = REPOSITORY / "docs"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE)


def follow(run, guide, training=(), after=lambda words: None):
    """`training` is added to each `cpnet train`, to keep it short."""
    commands = [shlex.split(line) for block in blocks(f"guides/{guide}.md", "sh") for line in block.splitlines()]
    assert commands
    for program, *words in commands:
        outcome = run(*words, *(training if words[0] == "train" else ()))
        assert (program, outcome.status) == ("cpnet", 4 if words[0] == "status" else 0), (
            f"{words}: {outcome.out} {outcome.err}"
        )
        after(words)


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The teacher takes a minute for each camera, and has tests of its own.
    monkeypatch.setattr("pipelines.calibrate.lessons.is_student", lambda weights: False)
    Path("cameras.yaml").write_text(blocks("guides/operator.md", "yaml")[0])
    for number, (camera, day) in enumerate((camera, day) for camera in ("gate", "hall") for day in (10, 11, 12)):

        def frames(minute, number=number):
            return frame(8 * number + minute, 20 + 6 * minute + number, view=number // 3)

        write_video(
            tmp_path / f"archive/{camera}/2025-01-{day}/08.00.00.mp4", times=list(range(0, 480, 60)), draw=frames
        )


def test_the_operators_guide(run):
    def count_the_frames(words):
        if words[0] == "check":
            images = re.findall(r'"image":"(.*?)"', Path("check.html").read_text())
            Path("counts.csv").write_text("image,count\n" + "".join(f"{image},30\n" for image in images))

    follow(run, "operator", after=count_the_frames)
    assert all(row["low"] is not None for row in run("results", "results", "--camera", "gate", "--json").rows)
    assert len(Path("gate.csv").read_text().splitlines()) == 1 + 3 * 8
    assert all(Path(made).exists() for made in ("zone-check/gate.png", "results/report.html", "incident.mp4"))


@pytest.mark.slow
def test_the_engineers_guide(run):
    def correct_the_labels(words):
        """Stands in for a person, who here finds sixty more heads in every frame."""
        if words[0] == "sample":
            labels = ElementTree.parse(Path(words[-1], "model-labelled.cvat.xml"))
            for image in labels.findall("image"):
                missed = ";".join(f"{x},{y}" for x in range(12, 250, 20) for y in range(90, 180, 20))
                ElementTree.SubElement(image, "points", label="head", points=missed)
            labels.write(Path(words[-1], "annotations.xml"))

    follow(run, "engineer", ("--epochs", 8, "--workers", 1), correct_the_labels)
    assert {row["model"] for row in run("results", "results", "--json").rows} == {"models:/site/1"}


@pytest.mark.slow
def test_the_researchers_guide(run, tmp_path):
    write_dataset(tmp_path / "ShanghaiTech/part_A_final", 5, 2)
    for number in range(1, 6):
        write_pair(
            tmp_path / f"UCF_CC_50/{number}.jpg", tmp_path / f"UCF_CC_50/{number}_ann.mat", "annPoints", 9 * number
        )
    follow(run, "researcher", ("--epochs", 1))


def test_the_manuals_python_examples():
    write_photo(Path("crowd.jpg"))
    names = {"paths": ["crowd.jpg"] * 2}
    for example in blocks("python.md", "python"):
        exec(example, names)
    assert (len(names["results"]), names["summary"].frames.counted, len(names["table"])) == (2, 6 * 8, 2 * 8)
    assert Path(names["report"].url).exists()


@pytest.mark.parametrize("page", ["cameras.md", "zones.md", "alerts.md"])
def test_the_manuals_cameras_files_are_valid(page):
    for example in blocks(page, "yaml"):
        Path("cameras.yaml").write_text(example)
        cameras = read_cameras("cameras.yaml")
        assert cameras.default.path or cameras.named
