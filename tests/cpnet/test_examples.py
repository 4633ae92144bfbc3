from cpnet.examples import select_split
from pipelines.datasets.preparation import load_labelled


def test_validation_comes_from_the_training_images_and_spans_their_crowds(toy_data):
    examples = load_labelled([str(toy_data)]).examples
    training, validation, test = (select_split(examples, split) for split in ("train", "val", "test"))
    assert (len(training), len(validation), len(test)) == (36, 4, 8)
    assert {example.split for example in training + validation} == {"train"}
    assert set(select_split(examples[::-1], "val")) == set(validation) - set(training)
    assert min(e.count for e in validation) < 20 < 40 < max(e.count for e in validation)
