"""Has a teacher count the examples that students will train on."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from cpnet.counter import Counter
from cpnet.examples import Example
from cpnet.threads import map_in_threads
from cpnet.training.teaching import taught
from cpnet.weights import Quantisation, Weights

# A target need not keep to --exact, and float32 is slower.
ROUGH = Quantisation("bfloat16")


def with_teacher(examples: Iterable[Example], teacher: Weights) -> Iterator[Example]:
    """Add the teacher's maps. Test images get none, nor do those that are known to hold nobody."""
    # The examples are capped already, and each map must lie on its own example's grid.
    counter = Counter(replace(teacher, quantisation=ROUGH), max_side=2**31).in_streams

    def teach(example: Example) -> Example:
        if example.split == "test" or not (example.count or example.ignored):
            return example
        return taught(example, counter(example.pixels(), example.region).density)

    return map_in_threads(teach, examples, counter.streams)
