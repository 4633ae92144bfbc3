import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cpnet.errors import UsageError
from cpnet.labels.people import Meaning
from cpnet.labels.scores import score
from cpnet.maps.boxes import Boxes
from pipelines.datasets.preparation import ReadOptions, load_labelled, prepare
from tests.support.footage import write_photo

# Left, top, width and height, in a picture of 160 by 120.
BOXES = [(10, 20, 20, 60), (100, 30, 30, 80)]
HEADS_XY = {"heads": [[20, 50], [115, 70]], "bodies": [[20, 24.6], [115, 36.9]]}
CAR = (60, 60, 30, 20)


def coco(*extra):
    shapes = [*({"category_id": 7, "bbox": box} for box in BOXES), {"category_id": 2, "bbox": CAR}, *extra]
    categories = [{"id": 7, "name": "Person"}, {"id": 2, "name": "car"}]
    images = [{"id": 5, "file_name": "000001.jpg", "width": 160, "height": 120}]
    return json.dumps(
        {"images": images, "annotations": [s | {"image_id": 5} for s in shapes], "categories": categories}
    )


def voc(label="person", boxes=BOXES, extra=""):
    def element(x, y, w, h):
        part = "<part><name>hand</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>"
        edges = f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax>"
        return f"<object><name>{label}</name>{part}<bndbox>{edges}</bndbox></object>"

    head = "<filename>before-renaming.jpg</filename><size><width>0</width><height>0</height></size>"
    return f"<annotation>{head}{''.join(element(*box) for box in boxes)}{extra}</annotation>"


def rows(form, boxes=BOXES):
    return "".join(form(*box) + "\r\n" for box in boxes)


def yolo(x, y, w, h, label=1):
    return f"{label} {(x + w / 2) / 160} {(y + h / 2) / 120} {w / 160} {h / 120}"


def cvat(form):
    return f'<annotations><image name="000001.jpg" width="160" height="120">{rows(form)}</image></annotations>'


def labelme(kind, form):
    shapes = [{"shape_type": kind, "label": "person", "points": form(*box)} for box in BOXES]
    return json.dumps({"imagePath": "000001.jpg", "shapes": shapes})


def label_studio(*values):
    common = {"original_width": 160, "original_height": 120}
    result = [common | {"id": str(box), "value": value(*box)} for box in BOXES for value in values]
    return json.dumps([{"data": {"image": "000001.jpg"}, "annotations": [{"result": result}]}])


def percent(x, y, w, h):
    return {"x": x / 1.6, "y": y / 1.2, "width": w / 1.6, "height": h / 1.2}


YOLO = rows(yolo) + yolo(*CAR, label=0)
MOT = rows(lambda x, y, w, h: f"1,{x},{x + 1},{y + 1},{w},{h},1,1,0.8")
EXPORTS = {
    "coco": {"instances.json": coco()},
    "voc": {"Annotations/000001.xml": voc()},
    "yolo": {"labels/000001.txt": YOLO, "data.yaml": "names: [car, person]", "README.txt": "2 classes, 1 image"},
    "yolo with a list": {"img1/000001.txt": "\ufeff" + YOLO, "img1/classes.txt": "\ufeffcar\r\nperson\r\n"},
    "yolo outlines": {
        "000001.txt": rows(
            lambda x, y, w, h: f"0 {x / 160} {y / 120} {(x + w) / 160} {y / 120} {x / 160} {(y + h) / 120}"
        )
    },
    "mot": {"gt/gt.txt": MOT + "1,8,5,5,9,30,1,1,0.1\n1,9,61,61,30,20,0,3,1\n", "det/det.txt": MOT},
    "mot from a spreadsheet": {"gt/gt.txt": MOT.replace(",", "\t").replace("\r", "\t\r") + "\t\t\r\n"},
    "mot15": {"gt/gt.txt": rows(lambda x, y, w, h: f"1,{x},{x + 1},{y + 1},{w},{h},1,-4.1,7.3,0")},
    "cvat": {"a.xml": cvat(lambda x, y, w, h: f'<box label="p" xtl="{x}" ytl="{y}" xbr="{x + w}" ybr="{y + h}"/>')},
    "cvat polygons": {"a.xml": cvat(lambda x, y, w, h: f'<polygon points="{x},{y};{x + w},{y};{x},{y + h}"/>')},
    "cvat ellipses": {
        "a.xml": cvat(lambda x, y, w, h: f'<ellipse cx="{x + w / 2}" cy="{y + h / 2}" rx="{w / 2}" ry="{h / 2}"/>')
    },
    "labelme drawn backwards": {"a.json": labelme("rectangle", lambda x, y, w, h: [[x + w, y + h], [x, y]])},
    "label studio": {"a.json": label_studio(lambda *box: percent(*box) | {"rectanglelabels": ["person"]})},
    "label studio with separate labels": {"a.json": label_studio(percent, lambda *b: percent(*b) | {"labels": ["p"]})},
    "label studio turned": {
        "a.json": label_studio(
            lambda x, y, w, h: {"x": (x + w) / 1.6, "y": y / 1.2, "width": h / 1.6, "height": w / 1.2, "rotation": 90}
        )
    },
    "csv": {"a.csv": "image,x,y,w,h\n" + rows(lambda *box: ",".join(map(str, ["000001.jpg", *box])))},
    "csv of categories": {
        "a.csv": "image,x,y,w,h,Class_Name\n000001.jpg,60,60,30,20,car\n"
        + rows(lambda *box: ",".join(map(str, ["000001.jpg", *box, "person"])))
    },
    "mot of eight columns": {"gt/gt.txt": MOT.replace(",0.8", "") + "1,9,61,61,30,20,1,3\n"},
    "yolo from roboflow": {"img1/000001.txt": YOLO, "img1/_darknet.labels": "car\nperson\n"},
    "cvat in parts": {
        "a.xml": cvat(
            lambda x, y, w, h: (
                f'<polygon group_id="{x}" points="{x},{y};{x + w},{y};{x},{y + 5}"/>'
                f'<mask group_id="{x}" left="{x}" top="{y + 9}" width="4" height="{h - 9}"/>'
            )
        )
    },
    "labelme in parts": {
        "a.json": json.dumps(
            {
                "imagePath": "000001.jpg",
                "shapes": [
                    {"label": "person", "group_id": group, "points": [[x, y + down], [x + w, y + down], [x, y + 9]]}
                    for group, (x, y, w, h) in enumerate(BOXES)
                    for down in (0, h)
                ],
            }
        )
    },
    "csv of widths": {"a.csv": "image,x,y,width,height\n" + rows(lambda *b: ",".join(map(str, ["000001.jpg", *b])))},
    "csv of corners": {
        "a.csv": "filename;width;height;class;xmin;ymin;xmax;ymax\n"
        + rows(lambda x, y, w, h: f"000001.jpg;160;120;person;{x};{y};{x + w},0;{y + h}")
    },
}


@pytest.fixture
def read(tmp_path):
    """Prepares a picture with these label files, and gives its example and what was said."""

    def read(files, **meaning):
        shutil.rmtree(root := tmp_path / "set", ignore_errors=True)
        write_photo(root / "img1" / "000001.jpg")
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(text.encode() if isinstance(text, str) else text)
        report = prepare(str(root), str(tmp_path / "out"), ReadOptions(meaning=Meaning(**meaning)))
        (example,) = load_labelled([str(tmp_path / "out")]).examples
        return example, "\n".join(report.lines())

    return read


@pytest.mark.parametrize("files", EXPORTS.values(), ids=EXPORTS)
def test_every_format_gives_the_same_people(read, files):
    example, said = read(files)
    assert "are read as bodies, being 2.8 times as tall as wide" in said
    np.testing.assert_allclose(example.points_xy, HEADS_XY["bodies"], atol=0.01)
    np.testing.assert_allclose(example.boxes.corners, [[10, 20, 30, 80], [100, 30, 130, 110]], atol=0.01)
    np.testing.assert_allclose(read(files, boxes="heads")[0].points_xy, HEADS_XY["heads"], atol=0.01)
    assert (example.count, example.ignored) == (2, None)


@pytest.mark.parametrize(
    ("label", "boxes"), [("person", [CAR]), ("head", BOXES), ("person", [(5, 5, 20, 24)]), ("0", [CAR])]
)
def test_boxes_that_could_be_heads_or_bodies_are_not_guessed(read, label, boxes):
    with pytest.raises(UsageError, match="--boxes heads"):
        read({"000001.xml": voc(label, boxes)})


def test_unnamed_square_boxes_are_heads_and_that_is_said(read):
    example, said = read({"a.csv": "image,x,y,w,h\n000001.jpg,40,50,20,24"})
    assert (example.points_xy.tolist(), "read as heads, being unnamed" in said) == ([[50, 62]], True)


def test_a_head_box_among_points_is_one_more_head(read):
    shapes = '<points label="head" points="50,60;90,70"/><box label="head" xtl="100" ytl="10" xbr="120" ybr="34"/>'
    example, said = read(
        {"a.xml": f'<annotations><image name="000001.jpg" width="160" height="120">{shapes}</image></annotations>'}
    )
    assert example.points_xy.tolist() == [[50, 60], [90, 70], [110, 22]]
    assert "read as heads, by their label" in said


def test_labels_that_are_left_out_are_named_and_can_be_added(read):
    assert "Not counted as people: car (1)" in read({"a.json": coco()})[1]
    assert read({"a.json": coco()}, label="Person, car", boxes="bodies")[0].count == 3
    with pytest.raises(UsageError, match=r"several labels \(0, 1\)"):
        read({"000001.txt": YOLO})
    with pytest.raises(UsageError, match=r"several labels \(child, person\)"):
        read({"a.json": coco().replace("car", "child")})


RIGHT_HALF = "<bndbox><xmin>80</xmin><ymin>0</ymin><xmax>160</xmax><ymax>120</ymax></bndbox>"


@pytest.mark.parametrize(
    "files",
    [
        {
            "a.json": coco(
                {"category_id": 7, "bbox": [80, 0, 80, 120], "iscrowd": 1},
                {"category_id": 2, "bbox": [0, 0, 9, 9], "iscrowd": 1},
            )
        },
        {"000001.xml": voc(extra=f"<object><name>DontCare</name>{RIGHT_HALF}</object>")},
        {"gt/gt.txt": MOT + "1,9,81,1,200,120,0,13,0.1"},
        {"a.json": coco({"category_id": 7, "bbox": [80, 0, 80, 120], "ignore": 1})},
        {"000001.xml": voc(extra=f"<object><name>__ignore__</name>{RIGHT_HALF}</object>")},
        {
            "a.xml": cvat(lambda x, y, w, h: f'<box xtl="{x}" ytl="{y}" xbr="{x + w}" ybr="{y + h}"/>').replace(
                "</image>",
                '<box xtl="80" ytl="0" xbr="160" ybr="120"><attribute name="is_crowd">true</attribute></box></image>',
            )
        },
    ],
    ids=["coco", "voc", "mot", "coco's ignore", "underscores", "cvat"],
)
def test_a_crowd_region_counts_neither_for_nor_against_a_model(read, files):
    example, _ = read(files)
    assert example.ignored.shape.bounds == (0.5, 0, 1, 1)
    scored = score(example, np.full((30, 40), 0.01, np.float32), (160, 120))
    assert (scored.labelled, scored.predicted) == (1, pytest.approx(6))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"000001.txt": "0 40 50 20 60"}, "line 1: YOLO's coordinates are shares"),
        ({"000001.txt": "0 0.4 0.5 0.2 0.6 0.93"}, "line 1: a row is a class"),
        ({"000001.txt": "0 0,4 0,5 0,2 0,6"}, "line 1: could not convert"),
        ({"000001.txt": YOLO.encode("utf-16")}, "not UTF-8"),
        ({"000001.txt": YOLO, "a.yaml": "names: [car, person]", "classes.txt": "person\ncar"}, "differently"),
        ({"a.json": coco({"category_id": 9, "bbox": CAR})}, "annotation 4: no category has the id 9"),
        ({"a.json": coco({"category_id": 7, "bbox": [400, 0, 10, 40]})}, "there is a label at 400"),
        ({"000001.xml": voc().replace("<xmin>10</xmin>", "")}, "'xmin' is missing"),
        ({"gt/gt.txt": "1,1,5,5"}, "gt.txt, line 1"),
        ({"counts.csv": "image;count\n000001.jpg;1.200"}, "line 2: '1.200' is not a whole number"),
        ({"counts.csv": "image,count\n000001.jpg,3\n000001.jpg,4"}, "labelled twice"),
    ],
)
def test_bad_labels_name_their_cause(read, files, message):
    with pytest.raises(UsageError, match=message):
        read(files)


def test_points_win_over_boxes_and_counts_that_lie_beside_them(read):
    others = {"a.json": coco(), "counts.csv": "image,count\n000001.jpg,9", "notes.txt": ""}
    assert read({"heads.csv": "image,x,y\n000001.jpg,5,6"} | others)[0].points_xy.tolist() == [[5, 6]]


def test_bare_counts_score_a_model_but_train_none(read, run, toy_model, tmp_path):
    read({"counts.csv": "\ufeffImage;Count\r\nimg1\\000001.jpg;7,0\r\n"})
    (counted,) = run("count", tmp_path / "set/img1/000001.jpg", "--model", toy_model, "--json").rows
    (summary,) = run("evaluate", tmp_path / "set", "--model", toy_model, "--json").rows
    assert summary["bias"] == pytest.approx(counted["count"] - 7, abs=0.06)
    write_photo(tmp_path / "set/b.jpg", people=3)
    (tmp_path / "set/counts.csv").write_text("image,count\n000001.jpg,7\nb.jpg,3")
    outcome = run("train", tmp_path / "set", "--init", toy_model)
    assert (outcome.status, "has only a count" in outcome.err) == (2, True)


@given(st.tuples(*[st.integers(0, 500)] * 4), st.sampled_from(["heads", "bodies"]))
def test_a_head_lies_in_its_box(numbers, around):
    x, y, w, h = numbers
    ((head_x, head_y),) = Boxes(np.float32([[x, y, x + w, y + h]]), around).heads_xy()
    assert x <= head_x <= x + w
    assert y <= head_y <= y + h / 2


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.csv": "image,x,y,w,h\n000001.jpg,40,50,0,0"}, "has shapes, but none that marks a person"),
        ({"a.csv": "image,x,y,w,h,label\n000001.jpg,40,50,160,120,head"}, "the picture's own size"),
        ({"000001.xml": voc("crowd")}, "--label crowd"),
        ({"gt/gt.txt": MOT, "gt/labels.txt": "person\ncar", "s/gt/labels.txt": "car\nperson"}, "classes differently"),
    ],
)
def test_labels_that_would_lose_their_people_are_refused(read, files, cause):
    with pytest.raises(UsageError, match=cause):
        read(files)


def counts_in(root, files, pictures):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    for number, name in enumerate(pictures):
        write_photo(root / name, number)
    return {example.name: example.count for example in load_labelled([str(root)]).examples}


@pytest.mark.parametrize(
    ("files", "pictures"),
    [
        ({"a/gt/gt.txt": MOT + "2,1,5,5,9,30,1,1,1"}, ["a/img1/000001.jpg", "b/img1/000002.jpg"]),
        ({"a/labels/1.txt": rows(yolo), "a/labels/2.txt": rows(yolo)}, ["a/images/1.jpg", "b/images/2.jpg"]),
        ({"Annotations/1.xml": voc()}, ["JPEGImages/1.jpg", "SegmentationClass/1.png"]),
        ({"Annotations/a/1.xml": voc()}, ["JPEGImages/a/1.jpg", "JPEGImages/b/1.jpg"]),
    ],
)
def test_labels_keep_to_their_own_folder(tmp_path, files, pictures):
    assert counts_in(tmp_path, files, pictures) == {pictures[0]: 2}


def test_a_round_of_head_boxes_is_not_read_as_bodies(tmp_path):
    files = {"first/1.xml": voc(boxes=BOXES * 9), "second/1.xml": voc(boxes=[(5, 5, 20, 22)] * 10)}
    with pytest.raises(UsageError, match=r"those of second are 1\.1 times"):
        counts_in(tmp_path, files, ["first/1.jpg", "second/1.jpg"])


def test_each_pictures_own_shape_says_how_tall_its_yolo_boxes_are(tmp_path):
    for number, (width, height) in enumerate([(160, 120), (120, 160), (120, 160)]):
        write_photo(tmp_path / f"{number}.jpg", number, (width, height))
        (tmp_path / f"{number}.txt").write_text(f"0 0.5 0.5 {20 / width} {48 / height}")
    assert {example.boxes.around for example in load_labelled([str(tmp_path)]).examples} == {"bodies"}
