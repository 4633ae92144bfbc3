"""From a data set as published to checked examples, with an account of what was found and dropped."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from cpnet.errors import UnreadableError, UsageError, describe
from cpnet.examples import Example
from cpnet.images import DEFAULT_MAX_SIDE
from cpnet.labels.convert import make_example
from cpnet.labels.layouts import Entry, find_entries
from pipelines import storage
from pipelines.parallel import map_in_threads, map_on_ray
from pipelines.prepared import is_prepared, read_prepared, write_prepared
from pipelines.progress import progress, say

SMALL_JOB_IMAGES = 32


@dataclass(frozen=True)
class Dropped:
    name: str
    cause: str


Outcome = tuple[Example, int] | Dropped
Mapper = Callable[[Callable[[Entry], Outcome], list[Entry]], Iterable[Outcome]]


@dataclass
class Findings:
    layout: str = ""
    tallies: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    failures: list[Dropped] = field(default_factory=list)
    duplicates: list[Dropped] = field(default_factory=list)

    def add(self, example: Example, outside_roi: int) -> None:
        tally = self.tallies[f"{example.dataset} {example.split or f'fold {example.fold}'}"]
        outside = example.count - len(example.points_xy)
        tally.update(images=1, heads=example.count, outside=outside, outside_roi=outside_roi)

    def lines(self) -> Iterator[str]:
        yield f"Layout: {self.layout}"
        for part, tally in sorted(self.tallies.items()):
            yield f"{part}: {tally['images']:,} images, {tally['heads']:,} heads"
            if tally["outside"]:
                yield f"  {tally['outside']:,} of them lie outside their image: dropped from targets, kept in scores"
            if tally["outside_roi"]:
                yield f"  dropped {tally['outside_roi']:,} more, outside the region of interest"
        yield from self.dropped_lines()
        if not self.failures and not self.duplicates:
            yield "No image was dropped."

    def dropped_lines(self) -> Iterator[str]:
        return (f"Dropped {dropped.name}: {dropped.cause}" for dropped in self.duplicates + self.failures)


@dataclass(frozen=True)
class LabelledData:
    examples: list[Example]
    max_side: int
    failures: int


def prepare(source: str, out: str, layout: str | None = None, max_side: int = DEFAULT_MAX_SIDE) -> Findings:
    findings = Findings()
    out = storage.canonical(out)
    if storage.filesystem(out).isfile(out):
        raise UsageError(f"--out {out} is a file, not a folder")
    write_prepared(out, _examples(storage.canonical(source), layout, max_side, _map_at_scale, findings), max_side)
    return findings


def load_labelled(sources: Sequence[str]) -> LabelledData:
    """Prepared folders, and raw data sets, which are prepared in memory on the way."""
    examples, max_side, failures = [], 0, 0
    for source in dict.fromkeys(map(storage.canonical, sources)):
        findings = Findings()
        if is_prepared(source):
            found, cap = read_prepared(source)
        else:
            cap = DEFAULT_MAX_SIDE
            found = list(_examples(source, None, cap, map_in_threads, findings))
        for line in findings.dropped_lines():
            say(line)
        examples += sorted(found, key=lambda example: example.name)
        max_side, failures = max(max_side, cap), failures + len(findings.failures)
    return LabelledData(examples, max_side, failures)


def _examples(root: str, layout: str | None, max_side: int, mapper: Mapper, findings: Findings) -> Iterator[Example]:
    entries = _complete_entries(root, layout, findings)
    # Test images go first, so that their copies among the training images are known when they come.
    entries.sort(key=lambda entry: entry.split != "test")
    test_images = {}
    with progress("Preparing") as update:
        for done, outcome in enumerate(mapper(partial(_convert, root, max_side), entries), start=1):
            update(done / len(entries), f"{done:,} of {len(entries):,} images")
            if isinstance(outcome, Dropped):
                findings.failures.append(outcome)
                continue
            example, _ = outcome
            digest = hashlib.sha256(example.image).digest()
            if example.split == "test":
                test_images[digest] = example.name
            elif digest in test_images:
                findings.duplicates.append(Dropped(example.name, f"it is the test image {test_images[digest]}"))
                continue
            findings.add(*outcome)
            yield example
    if not findings.tallies:
        first = findings.failures[0]
        raise UsageError(f"no image in {root} is usable; for example {first.name}: {first.cause}")


def _complete_entries(root: str, layout: str | None, findings: Findings) -> list[Entry]:
    paths = [file.url for file in storage.walk(root) if not storage.is_hidden(_name(root, file.url))]
    findings.layout, entries = find_entries(root, paths, layout)
    present = set(paths)
    complete = []
    for entry in entries:
        labels = tuple(label for label in entry.labels if label in present)
        if entry.labels and not labels:
            findings.failures.append(Dropped(_name(root, entry.image), "it has no label file"))
        elif entry.roi and entry.roi not in present:
            findings.failures.append(Dropped(_name(root, entry.image), f"{_name(root, entry.roi)} is missing"))
        else:
            complete.append(replace(entry, labels=labels))
    claimed = {path for entry in entries for path in (*entry.labels, entry.roi) if path}
    label_folders = {path.rpartition("/")[0] for path in claimed}
    for path in paths:
        if path.endswith(".mat") and path not in claimed and path.rpartition("/")[0] in label_folders:
            findings.failures.append(Dropped(_name(root, path), "its image is missing"))
    return complete


def _name(root: str, url: str) -> str:
    return url.removeprefix(f"{root}/")


def _convert(root: str, max_side: int, entry: Entry) -> Outcome:
    name = _name(root, entry.image)
    try:
        return make_example(entry, name, storage.read, max_side)
    except UnreadableError as error:
        return Dropped(name, describe(error))


def _map_at_scale(convert: Callable[[Entry], Outcome], entries: list[Entry]) -> Iterator[Outcome]:
    return (map_on_ray if len(entries) > SMALL_JOB_IMAGES else map_in_threads)(convert, entries)
