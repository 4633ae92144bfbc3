import pytest

from cpnet.labels.scores import Score, worse_cameras


@pytest.mark.parametrize(
    ("errors", "is_worse"),
    [
        ([-80], True),
        ([-80, -50, -30], True),
        ([-90, -80, 0, 0, 0, 0, -70, 0], True),
        ([3, 3, 3], True),
        ([9, 0], False),
    ],
)
def test_a_camera_is_worse_beyond_chance_or_grossly(errors, is_worse):
    def scores(errors):
        return [Score("set", "a.jpg", None, "gate", 100, 100 + error, None, None) for error in errors]

    assert worse_cameras(scores(errors), scores([1] * len(errors))) == ["gate"] * is_worse


def test_folders_without_cameras_are_each_judged_as_one():
    def scores(gate, hall):
        counted = [("gate", gate)] * 24 + [("hall", hall)] * 4
        return [Score(folder, "a.jpg", None, None, 100, count, None, None) for folder, count in counted]

    assert worse_cameras(scores(98, 40), scores(55, 98)) == ["hall"]
