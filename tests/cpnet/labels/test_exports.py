import json
import shutil
import zipfile

import numpy as np
import pytest
from PIL import ExifTags, Image

from cpnet.errors import UsageError
from cpnet.examples import select_split
from pipelines.datasets.preparation import load_labelled
from tests.support.footage import write_photo

LABELS = {"caf\u00e9 1.jpg": [(10.5, 20.0), (150.0, 100.25), (80.0, 60.0)], "b.jpg": [(5.0, 6.0)], "empty.jpg": []}


def cvat(labels=LABELS, size='width="160" height="120"'):
    def element(name, points):
        shapes = f'<points label="head" points="{";".join(f"{x},{y}" for x, y in points)}"/>' if points else ""
        return f'<image id="0" name="upload/{name}" {size}>{shapes}</image>'

    images = "".join(map(element, labels, labels.values(), strict=True))
    return f"<annotations><version>1.1</version>{images}</annotations>"


def label_studio():
    def result(points):
        common = {"type": "keypointlabels", "original_width": 160, "original_height": 120}
        return [common | {"value": {"x": x / 1.6, "y": y / 1.2, "keypointlabels": ["Head"]}} for x, y in points]

    decoys = [{"updated_at": "2025-01-01", "result": result([(1, 9)])}, {"was_cancelled": True, "result": []}]
    tasks = [
        {
            "data": {"img": f"/data/upload/3/0a1b2c3d-{name.replace(' ', '_')}"},
            "annotations": [{"updated_at": "2025-01-02", "result": result(points)}, *decoys],
            "predictions": [{"result": result([(9, 9)])}],
        }
        for name, points in LABELS.items()
    ]
    return json.dumps([*tasks, {"data": {"img": "unlabelled.jpg"}, "annotations": decoys[1:]}])


def labelme(name):
    shapes = [{"shape_type": "point", "label": "head", "points": [point]} for point in LABELS[name]]
    return json.dumps({"imagePath": f"..\\photos\\{name}", "imageWidth": 160, "imageHeight": 120, "shapes": shapes})


CSV = "image,x,y\n" + "".join(f"{name},{x},{y}\n" for name, points in LABELS.items() for x, y in points or [("", "")])
EXCEL = "\ufeffHeads\r\n\r\n" + CSV.replace(",", ";").replace(".0", ",0").replace(".5", ",5").replace(".25", ",25")
EXPORTS = {
    "cvat": {"annotations.xml": cvat()},
    "cvat with a mark and decomposed accents": {"a.XML": "\ufeff" + cvat().replace("\u00e9", "e\u0301")},
    "label studio": {"project-3.json": label_studio()},
    "labelme": {f"labels/{number}.json": "\ufeff" + labelme(name) for number, name in enumerate(LABELS)},
    "csv": {"heads.csv": CSV, "notes.csv": "a,b\n1,2\n"},
    "csv from a spreadsheet": {
        "heads.csv": EXCEL.replace("image;x;y", "File Name; X ;Y").replace("b.jpg", ";;\nC:\\Me\\B.JPG")
    },
}


@pytest.fixture
def folder(tmp_path):
    def write(files):
        for number, name in enumerate([*LABELS, "unlabelled.jpg"]):
            write_photo(tmp_path / "raw/photos" / name, number)
        for name, text in files.items():
            (tmp_path / "raw" / name).parent.mkdir(exist_ok=True)
            (tmp_path / "raw" / name).write_text(text)
        return tmp_path / "raw"

    return write


def points_of(source):
    return {
        e.name.split("/")[-1]: list(map(tuple, e.points_xy.round(2))) for e in load_labelled([str(source)]).examples
    }


@pytest.mark.parametrize("export", EXPORTS)
def test_every_export_gives_the_same_labels(run, folder, export, tmp_path):
    outcome = run("prepare", folder(EXPORTS[export]), "--out", tmp_path / "out")
    assert outcome.status == 0, outcome.err
    assert "Dropped photos/unlabelled.jpg: nobody has labelled it" in outcome.out
    assert points_of(tmp_path / "out") == LABELS


@pytest.mark.parametrize("with_images", [True, False])
def test_a_zipped_cvat_export(folder, with_images):
    raw = folder({})
    with zipfile.ZipFile(raw / "export.zip", "w") as export:
        export.writestr("annotations.xml", cvat())
        for name in LABELS if with_images else []:
            export.write(raw / "photos" / name, f"images/{name}")
    if with_images:
        shutil.rmtree(raw / "photos")
    assert points_of(raw) == points_of(raw / "export.zip") == LABELS


def test_a_zipped_export_that_was_replaced_or_damaged_is_not_read_from_memory(folder):
    folder = folder({})
    for labels in (LABELS, {name: points[:1] for name, points in LABELS.items()}):
        with zipfile.ZipFile(folder / "export.zip", "w") as export:
            export.writestr("annotations.xml", cvat(labels))
        assert points_of(folder) == labels
    whole = (folder / "export.zip").read_bytes()
    for damaged in (whole[:-30], whole.replace(b"<image", b"<imago")):
        (folder / "export.zip").write_bytes(damaged)
        with pytest.raises(UsageError, match=r"export\.zip is damaged"):
            load_labelled([str(folder)])


def test_cvats_video_form(tmp_path):
    for frame in range(3):
        write_photo(tmp_path / f"images/frame_{frame:06}.PNG", frame)
    shapes = "".join(f'<points frame="{n}" outside="{int(n == 2)}" points="{n + 2},7"/>' for n in range(3))
    (tmp_path / "a.xml").write_text(f'<annotations><track label="head">{shapes}</track></annotations>')
    assert points_of(tmp_path) == {"frame_000000.PNG": [(2, 7)], "frame_000001.PNG": [(3, 7)]}


def test_points_are_in_the_upright_image(folder):
    raw = folder(EXPORTS["labelme"])
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.open(raw / "photos/b.jpg").transpose(Image.Transpose.ROTATE_90).save(raw / "photos/b.jpg", exif=exif)
    assert points_of(raw) == LABELS


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.xml": cvat(size='width="320" height="240"')}, "a.xml, image 1: the labels are for 320 by 240 pixels"),
        ({"a.xml": cvat()[:-20]}, "a.xml: unclosed token: line 1"),
        ({"a.xml": cvat().replace("head", "car", 1)}, "several labels (car, head)"),
        ({"a.xml": cvat().replace("<points", "<polyline")}, "has shapes, but none that marks a person"),
        ({"a.xml": cvat(), "b.xml": cvat()}, "labelled twice"),
        ({"a.xml": cvat(), "a.csv": CSV}, "several formats"),
        ({"a.json": '[{"data":\n'}, "a.json: Expecting value: line 2"),
        ({"a.csv": CSV + "b.jpg,10,5,20,5\n"}, "a.csv, line 7: it has more cells"),
        ({"a.csv": CSV + "b.jpg,7,\n"}, "a.csv, line 7: '' is not a number"),
        ({"a.csv": "image;x;y\nb.jpg;3,5;4\nb.jpg;1.024;4"}, "a.csv, line 3: 1.024 mixes"),
        ({"a.csv": CSV + "b.jpg,900,5\n"}, "a label at 900, 5, but b.jpg is 160 by 120"),
        ({"a.csv": "image,x,y\nb.jpg,0.5,0.25"}, "shares of the image"),
        ({"model-labelled.cvat.xml": cvat()}, "not a labelled data set"),
    ],
)
def test_an_unclear_export_is_refused_with_its_place_and_cause(run, folder, files, message, tmp_path):
    outcome = run("prepare", folder(files), "--out", tmp_path / "out")
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "pattern", ["gate/2025-01-{:02}/{}.jpg", "clip{}_frame{}.jpg", "gate__2025-01-{:02}__08000{}-0a1b2c3d.jpg"]
)
def test_a_clip_or_camera_day_is_never_split(tmp_path, pattern):
    names = {pattern.format(group, frame): group for group in range(1, 5) for frame in range(6)}
    rng = np.random.default_rng(0)
    for name in names:
        write_photo(tmp_path / name, int(rng.integers(60)))
    (tmp_path / "a.csv").write_text(
        "image,x,y\n" + "".join(f"{name},5,5\n" * int(rng.integers(1, 9)) for name in names)
    )
    examples = load_labelled([str(tmp_path)]).examples
    training, validation = ({names[e.name] for e in select_split(examples, split)} for split in ("train", "val"))
    assert (len(training), len(validation), training & validation) == (3, 1, set())


def test_rounds_of_labelling_share_their_camera_days_and_copies_count_once(tmp_path):
    for number, round_ in enumerate(("one", "two")):
        names = [f"gate/2025-01-0{day}/{round_}.jpg" for day in (1, 2)]
        for place, name in enumerate(names):
            write_photo(tmp_path / round_ / name, 2 * number + place)
        (tmp_path / round_ / "a.csv").write_text(f"image,x,y\n{names[0]},5,5\n{names[1]},5,5\n{names[number]},6,6")
    shutil.copytree(tmp_path / "one", tmp_path / "copy")
    examples = load_labelled([str(tmp_path / name) for name in ("one", "two", "copy")]).examples
    assert len(examples) == 4
    assert [len({e.scene for e in select_split(examples, split)}) for split in ("train", "val")] == [1, 1]


def test_labels_never_land_on_another_cameras_image_or_outside_a_known_region(run, tmp_path):
    for number, name in enumerate(("gate/1.jpg", "hall/2.jpg")):
        write_photo(tmp_path / name, number)
    (tmp_path / "a.csv").write_text("image,x,y\ngate/1.jpg,5,5\ngate/2.jpg,5,5")
    outcome = run("prepare", tmp_path, "--out", tmp_path / "out")
    assert (outcome.status, "Dropped gate/2.jpg" in outcome.out) == (3, True)
    (tmp_path / "c.yaml").write_text("cameras: {Gate: {size: [9, 9], roi: [[0, 0], [5, 0], [5, 5]]}}")
    assert "does not list" in run("prepare", tmp_path, "--out", tmp_path / "out", "--cameras", tmp_path / "c.yaml").err


def counts_of(folder):
    return {example.name: example.count for example in load_labelled([str(folder)]).examples}


def test_a_cvat_project_keeps_its_subsets_and_videos_apart(tmp_path):
    def task(number, subset):
        size = "<original_size><width>160</width><height>120</height></original_size>"
        return f"<task><id>{number}</id><size>3</size><subset>{subset}</subset>{size}</task>"

    def track(number, *frames):
        shapes = "".join(f'<points frame="{frame}" outside="0" points="5,5"/>' for frame in frames)
        return f'<track label="head" task_id="{number}">{shapes}</track>'

    names = [
        f"images/{subset}/frame_{n:06}.PNG" for subset, frames in (("Test", 3), ("Train", 6)) for n in range(frames)
    ]
    for people, name in enumerate(names):
        write_photo(tmp_path / name, people)
    meta = f"<meta><project><tasks>{task(1, 'Test')}{task(2, 'Train')}{task(3, 'Train')}</tasks></project></meta>"
    tracks = track(1, 0) + track(2, 0, 1) + track(2, 0) + track(3, 4, 5)
    (tmp_path / "annotations.xml").write_text(f"<annotations>{meta}{tracks}</annotations>")
    # The first video has only a single frame marked, so its others may never have been looked at.
    assert counts_of(tmp_path) == dict(zip([names[0], *names[3:]], [1, 2, 1, 0, 0, 1, 1], strict=True))


def test_label_studios_short_form_and_renamed_uploads(tmp_path):
    write_photo(tmp_path / "gate (2) [M]@08.jpg")
    point = {"x": 25, "y": 50, "width": 0.3, "keypointlabels": ["head"], "original_width": 160, "original_height": 120}
    row = {"img": "/data/upload/1/3fa1c9d2-gate_2_M08.jpg", "id": 1, "heads": [point], "annotation_id": 4}
    (tmp_path / "export.json").write_text(json.dumps([row]))
    (tmp_path / "invoice.csv").write_bytes("caf\u00e9;price\n".encode("cp1252"))
    assert [example.points_xy.tolist() for example in load_labelled([str(tmp_path)]).examples] == [[[40, 60]]]
