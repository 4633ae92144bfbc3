from cpnet.network.architecture import LARGE, LITE
from cpnet.training.recipes import GENERAL, adjusted, find_recipe


def test_the_learning_rate_follows_the_batch_unless_it_is_given():
    assert adjusted(GENERAL, {"batch_size": 4 * GENERAL.batch_size}).learning_rate == 2 * GENERAL.learning_rate
    assert adjusted(GENERAL, {"batch_size": 64, "learning_rate": 0.1}).learning_rate == 0.1
    assert adjusted(GENERAL, {}, LITE).train_front
    assert adjusted(GENERAL, {}, LARGE).crop_hw == (432, 432)


def test_frames_shrunk_to_a_low_cap_are_not_enlarged_in_training_as_they_are_not_in_counting():
    architecture = adjusted(GENERAL, {}, LITE, max_side=640).architecture
    assert (architecture.enlargement(640, 480), architecture.enlargement(480, 360)) == (1, 2)
    assert adjusted(GENERAL, {}, LITE, max_side=1024).architecture == LITE


def test_the_paper_has_a_crop_and_batch_for_each_data_set():
    recipes = [find_recipe("paper", [name]) for name in ("shanghaitech-a", "shanghaitech-b", "worldexpo")]
    assert [(r.crop_hw, r.batch_size) for r in recipes] == [((256, 256), 4), ((512, 512), 4), ((512, 672), 8)]
