import logging
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from cpnet.errors import UsageError
from cpnet.network.architecture import LITE
from cpnet.network.model import CPNet
from cpnet.weights import encode_weights, parse_weights, read_weights
from pipelines.bundle import corpus, training
from pipelines.bundle.__main__ import main
from pipelines.bundle.corpus import SOURCES, examples_of
from tests.support.footage import write_photo

PERSON = "<name>person</name><bndbox><xmin>40</xmin><ymin>30</ymin><xmax>60</xmax><ymax>90</ymax></bndbox>"


@pytest.fixture
def data(tmp_path, toy_data, monkeypatch):
    """Small stand-ins for four of the sources, as they are published."""
    root = tmp_path / "data"
    shutil.copytree(toy_data, root / "shanghaitech/part_A_final")
    (root / "voc/Annotations").mkdir(parents=True)
    for number in range(1, 12):
        write_photo(root / f"voc/JPEGImages/{number:06}.jpg", number)
        person = f"<object>{PERSON}</object>" if number > 8 else ""
        (root / f"voc/Annotations/{number:06}.xml").write_text(f"<annotation>{person}</annotation>")
    write_photo(root / "bsds/BSDS500/data/images/train/1.jpg", 30)
    for name in SOURCES.keys() - {"shanghaitech-a", "voc-people", "voc-empty", "bsds500"}:
        monkeypatch.delitem(corpus.SOURCES, name)
    return root


def test_nothing_that_is_scored_is_trained_on(data):
    assert all("train_data" in example.name for example in examples_of("shanghaitech-a", str(data)))
    assert [example.name[-6:-4] for example in examples_of("voc-empty", str(data))] == [f"0{n}" for n in range(2, 9)]


def test_only_what_is_near_a_box_is_trusted_where_backgrounds_are_unlabelled(data):
    example = next(examples_of("voc-people", str(data)))
    margin = 0.38 * 20
    assert example.count == 1
    assert 1 - example.ignored.shape.area == pytest.approx((20 + 2 * margin) * (60 + 2 * margin) / 160 / 120)


def test_one_command_distils_a_model_and_resumes_without_its_data(data, tmp_path, toy_model, monkeypatch, caplog):
    monkeypatch.setitem(training.MODELS, "cpnet-lite", training.Bundled("tiny", {}))
    arguments = ["cpnet-lite", data, "--work", tmp_path / "work", "--minutes", 0.05, "--teacher", toy_model]
    monkeypatch.setattr("sys.argv", ["bundle", *map(str, arguments)])
    main()
    first = read_weights(tmp_path / "work/cpnet-lite.safetensors")
    examples = training.corpus(str(data), tmp_path / "work", read_weights(toy_model))
    assert {example.dataset for example in examples if example.taught} == {"shanghaitech-a", "voc-people", "bsds500"}
    assert first.seen_images == {example.digest for example in examples}
    shutil.rmtree(data)
    with caplog.at_level(logging.INFO):
        caplog.clear()
        main()
    assert "Step" not in caplog.text
    assert read_weights(tmp_path / "work/cpnet-lite.safetensors").name == first.name


def test_a_model_goes_on_from_the_layers_that_it_shares_with_a_fuller_one(toy_splits):
    fuller = CPNet(replace(LITE, units_per_block=3, ifm=True, fusion="mrff"))
    history = {"steps": 1, "seen_images": ["earlier"]}
    initial = parse_weights(encode_weights(fuller.state_dict(), fuller.architecture, 2048, history), "fuller")
    setup = training.plan("cpnet-lite", toy_splits[0], 1, initial)
    network, given = setup.network(), initial.network().state_dict()
    assert network.architecture == setup.recipe.architecture == LITE
    assert all(torch.equal(tensor, given[name]) for name, tensor in network.state_dict().items())
    assert setup.recipe.seed != training.plan("cpnet-lite", toy_splits[0], 1, None).recipe.seed
    assert "earlier" in parse_weights(setup.weights_file(network.state_dict(), 1, 0), "").seen_images
    with pytest.raises(UsageError, match="another network"):
        training.plan("cpnet-lite", toy_splits[0], 1, read_weights("cpnet"))


def test_a_mix_of_two_models_keeps_its_front_end_and_knows_the_images_of_both(
    toy_splits, toy_model, tmp_path, monkeypatch
):
    monkeypatch.setitem(training.MODELS, "cpnet-lite", training.Bundled("tiny", {}))
    monkeypatch.setitem(SOURCES, "toy", SOURCES["shanghaitech-a"])
    one = read_weights(toy_model)
    first = one.network().state_dict()
    larger = {name: 1.2 * own if own.is_floating_point() else own for name, own in first.items()}
    other = parse_weights(
        encode_weights(larger, one.architecture, 2048, {"steps": 1, "seen_images": ["earlier"]}), "other"
    )
    setup = training.plan("cpnet-lite", toy_splits[0], 0.01, one, training.Mix(other, 0.25))
    trained = training.train(setup, 0.01, tmp_path, 1, None).state.best_weights
    assert torch.allclose(trained["front.0.weight"], 1.05 * first["front.0.weight"], rtol=3e-3, atol=1e-5)
    assert not torch.equal(trained["output.weight"], setup.network().output.weight)
    assert "earlier" in parse_weights(setup.weights_file(trained, 1, 0), "").seen_images


def test_wrong_labels_are_not_trained_on_and_do_not_move_the_split(toy_splits, monkeypatch):
    whole = training.plan("cpnet-lite", toy_splits[0], 1, None)
    wrong, *sound = whole.training
    monkeypatch.setitem(corpus.MISLABELLED, wrong.dataset, (Path(wrong.name).stem,))
    setup = training.plan("cpnet-lite", toy_splits[0], 1, None)
    assert (setup.training, setup.validation) == (sound, whole.validation)
