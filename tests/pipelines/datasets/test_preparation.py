import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import scipy.io
from PIL import ExifTags, Image

import cpnet
from cpnet.examples import SPLITS, fingerprint, select_split
from cpnet.maps.packing import unpack_density
from pipelines.datasets.preparation import load_labelled
from pipelines.datasets.synthetic import write_dataset
from tests.support.data import real_data
from tests.support.datasets import write_mat73, write_pair, write_qnrf
from tests.support.footage import write_photo


def examples_of(folder):
    return load_labelled([str(folder)]).examples


def test_both_spellings_of_shanghaitech_give_the_same_data_on_disk_and_s3(run, place, tmp_path):
    write_dataset(tmp_path / "one/part_B_final", 4, 2)
    shutil.copytree(tmp_path / "one/part_B_final", tmp_path / "two/part_B")
    for folder in (tmp_path / "two").glob("*/*/ground_truth"):
        folder.rename(folder.with_name("ground-truth"))
    outcome = run("prepare", place.put(tmp_path / "two", "two"), "--out", f"{place.url}/prepared")
    assert (outcome.status, "shanghaitech-b train: 4 images" in outcome.out) == (0, True)
    assert fingerprint(examples_of(f"{place.url}/prepared")) == fingerprint(examples_of(tmp_path / "one"))


def test_it_says_what_it_dropped(run, tmp_path):
    write_dataset(raw := tmp_path / "raw", 7, 1)
    images, labels = raw / "train_data/images", raw / "train_data/ground_truth"
    (images / "IMG_1.jpg").write_bytes((images / "IMG_1.jpg").read_bytes()[:900])
    (labels / "GT_IMG_2.mat").unlink()
    (labels / "GT_IMG_3.mat").write_bytes(b"nonsense")
    (images / "IMG_4.jpg").unlink()
    shutil.copy(raw / "test_data/images/IMG_1.jpg", images / "IMG_5.jpg")
    (images / "._IMG_6.jpg").write_bytes(b"litter")
    points = np.array([[5.0, 5], [160, 120], [-3, 8], [900, 8]])
    scipy.io.savemat(labels / "GT_IMG_6.mat", {"image_info": [[{"location": points}]]})
    outcome = run("prepare", raw, "--out", tmp_path / "out")
    assert outcome.status == 3
    for words in (
        "truncated",
        "no label file",
        "damaged label",
        "image is missing",
        "it is the test image",
        "2 of them",
    ):
        assert words in outcome.out
    _, sixth, _ = examples_of(tmp_path / "out")
    assert (sixth.count, len(sixth.points_xy)) == (4, 2)


def test_preparing_again_replaces_the_data_and_nothing_else(run, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/_mine.txt").write_text("mine")
    for name, images in (("many", 5), ("few", 2)):
        write_dataset(tmp_path / name, images, 0)
        run("prepare", tmp_path / name, "--out", tmp_path / "out")
    assert pq.read_table(tmp_path / "out").num_rows == len(examples_of(tmp_path / "out")) == 2
    assert (tmp_path / "out/_mine.txt").exists()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_qnrf_points_stay_on_their_heads_when_an_image_is_shrunk_and_turned(run, tmp_path, orientation):
    write_qnrf(tmp_path / "raw", 1, 0, size=(2400, 1600))
    path = tmp_path / "raw/Train/img_0001.jpg"
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.open(path).copy().save(path, exif=exif, quality=95)
    (example,) = examples_of(tmp_path / "raw")
    assert (example.width, example.height) == ((2048, 1365) if orientation < 5 else (1365, 2048))
    x, y = example.points_xy.astype(int).T
    assert example.count == len(x) == 10
    assert example.pixels()[y, x].max() < 90


def test_ucf_cc_50_has_five_folds_that_each_test_once(tmp_path, run, toy_model):
    for number in range(1, 21):
        write_pair(tmp_path / f"{number}.jpg", tmp_path / f"{number}_ann.mat", "annPoints", number)
    examples = examples_of(tmp_path)
    tested = []
    for fold in range(1, 6):
        parts = [select_split(examples, split, fold) for split in ("train", "val", "test")]
        assert sorted(example.count for part in parts for example in part) == list(range(1, 21))
        tested += sorted(example.count for example in parts[2])
    assert tested == list(range(1, 21))
    assert "--fold" in run("evaluate", tmp_path, "--model", toy_model).err


def test_worldexpo_counts_within_the_roi_and_scores_by_scene(tmp_path, run, toy_model):
    left_half = {
        "maskVerticesXCoordinates": np.array([[0.0, 80, 80, 0]]).T,
        "maskVerticesYCoordinates": np.array([[0.0, 0, 120, 120]]).T,
    }
    expected = {}
    for split, scene, frames in (
        ("train", "100156", 2),
        ("train", "100400", 2),
        ("test", "104207", 1),
        ("test", "200608", 3),
    ):
        labels = tmp_path / f"{split}_label" / scene
        for number in range(frames):
            stem = f"{scene}_A{number}"
            image = tmp_path / f"{split}_frame" / (scene if split == "test" else "") / f"{stem}.jpg"
            points = write_pair(image, labels / f"{stem}.mat", "point_position", 30 * number, seed=int(scene))
            points = points.astype(np.uint16)
            save = write_mat73 if scene[0] == "2" else lambda path, **variables: scipy.io.savemat(path, variables)
            save(labels / f"{stem}.mat", point_position=points)
            save(labels / "roi.mat", **left_half)
            expected[image.name] = int((points[:, 0] <= 80).sum())
    examples = examples_of(tmp_path)
    assert {example.name.split("/")[-1]: example.count for example in examples} == expected
    assert {example.seen()[0].shape for example in examples} == {(120, 80, 3)}
    assert [len({e.scene for e in select_split(examples, split)}) for split in ("train", "val")] == [1, 1]
    (scores,) = run("evaluate", tmp_path, "--model", toy_model, "--json").rows
    assert {scene: part["images"] for scene, part in scores["scenes"].items()} == {"104207": 1, "200608": 3}
    assert scores["scene_mean_mae"] == pytest.approx(np.mean([part["mae"] for part in scores["scenes"].values()]))


def test_unlabelled_pictures_are_empty_only_when_one_says_so(run, tmp_path):
    write_dataset(tmp_path / "raw", 2, 0)
    arguments = ("prepare", tmp_path / "raw/train_data/images", "--out", tmp_path / "out")
    assert run(*arguments).status == 2
    assert "no-people train: 2 images, 0 heads" in run(*arguments, "--format", "no-people").out


def test_evaluate_scores_against_the_labelled_count(run, toy_model, tmp_path):
    write_qnrf(tmp_path, 0, 2)
    label = tmp_path / "Test/img_0002_ann.mat"
    scipy.io.savemat(label, {"annPoints": np.vstack([scipy.io.loadmat(label)["annPoints"], np.full((50, 2), -99)])})
    errors = np.array([row["count"] for row in run("count", tmp_path, "--model", toy_model, "--json").rows]) - [10, 70]
    (scores,) = run("evaluate", tmp_path, "--model", toy_model, "--json").rows
    expected = (2, np.abs(errors).mean(), np.sqrt((errors**2).mean()))
    assert (scores["images"], scores["mae"], scores["rmse"]) == pytest.approx(expected)


def test_the_real_data_sets_have_their_published_totals():
    part_a = examples_of(real_data("shanghaitech", "part_A_final"))
    assert sum(example.count for example in part_a) == 241_677 - 156  # Less the training copy of a test image.
    assert sum(example.count for example in examples_of(real_data("ucf_cc_50"))) == 63_974


def test_beijing_brts_junk_point_is_nobody(tmp_path):
    write_photo(tmp_path / "train/frame/1-20160620091226.jpg")
    (tmp_path / "train/ground_truth").mkdir()
    scipy.io.savemat(tmp_path / "train/ground_truth/1-20160620091226.mat", {"loc": [[5, 6], [402.5, 702.5]]})
    (example,) = load_labelled([str(tmp_path)]).examples
    assert (example.count, example.points_xy.tolist(), example.scene) == (1, [[5, 6]], "1-20160620")


def test_a_teacher_labels_unlabelled_pictures_for_training_and_never_for_scoring(tmp_path, run, toy_model):
    photos = [write_photo(tmp_path / f"frames/{people}.jpg", people) for people in (10, 40)]
    arguments = ["prepare", tmp_path / "frames", "--format", "unlabelled", "--out", tmp_path / "out"]
    assert "--teacher" in run(*arguments).err
    assert run(*arguments, "--teacher", toy_model).status == 0
    examples = load_labelled([str(tmp_path / "out")]).examples
    counts = [cpnet.load(toy_model)(photo).count for photo in photos]
    assert [unpack_density(example.taught).sum() for example in examples] == pytest.approx(counts, rel=0.02)
    assert [len(select_split(examples, split)) for split in SPLITS] == [2, 0, 0]
