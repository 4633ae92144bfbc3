"""From labelled data as it was published or exported to checked examples, with an account of what was dropped."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from cpnet.cameras.config import Cameras
from cpnet.errors import UnreadableError, UsageError, describe
from cpnet.examples import Example
from cpnet.labels.convert import make_example
from cpnet.labels.layouts import Entry
from cpnet.labels.people import Meaning
from cpnet.labels.scenes import place, safe_name
from cpnet.media.pictures import DEFAULT_MAX_SIDE
from cpnet.weights import Weights
from pipelines import storage
from pipelines.cluster.connection import given_cluster
from pipelines.cluster.executor import LocalLimits, map_anywhere
from pipelines.cluster.sharing import require_shared
from pipelines.datasets.inventory import Dropped, Inventory, read_file, take_inventory
from pipelines.datasets.parquet import is_prepared, read_prepared, write_prepared
from pipelines.datasets.teacher import with_teacher
from pipelines.progress import progress

log = logging.getLogger(__name__)
LOCAL_IMAGES = LocalLimits(with_cluster=32, if_ray_must_start=1024)
# Images that this process will hold anyway.
HELD_IMAGES = LocalLimits(with_cluster=math.inf)
MAX_RAW_BYTES = 8 * 2**30
Outcome = tuple[Example, int] | Dropped


@dataclass(frozen=True)
class ReadOptions:
    """How to read raw labelled data."""

    layout: str | None = None
    meaning: Meaning = field(default_factory=Meaning)
    max_side: int = DEFAULT_MAX_SIDE
    cameras: Cameras = field(default_factory=Cameras)


@dataclass
class PreparationReport:
    """What a data set turned out to hold."""

    inventory: Inventory
    tallies: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def add(self, example: Example, outside_roi: int) -> None:
        """Tally an example, and the heads that it lost to its region of interest."""
        part = example.split or (f"fold {example.fold}" if example.fold else "")
        self.tallies[f"{example.dataset} {part}".strip()].update(
            images=1,
            heads=example.count,
            empty=not example.count and example.is_undivided and not example.ignored,
            outside=0 if example.is_count_only else example.count - len(example.points_xy),
            ignoring=example.ignored is not None,
            outside_roi=outside_roi,
        )

    def lines(self) -> Iterator[str]:
        """Describe each split, and what was dropped."""
        yield f"Layout: {self.inventory.layout}"
        yield from self.inventory.notes
        for part, tally in sorted(self.tallies.items()):
            yield f"{part}: {tally['images']:,} images, {tally['heads']:,} heads"
            for key, remark in (
                ("empty", "images are labelled as holding nobody"),
                ("outside", "of them lie outside their image: dropped from targets, kept in scores"),
                ("outside_roi", "more heads were dropped, as outside the region of interest or in an ignored one"),
                ("ignoring", "images have a part that is ignored"),
            ):
                if tally[key]:
                    yield f"  {tally[key]:,} {remark}"
        yield from list(self.inventory.dropped_lines()) or ["No image was dropped."]


@dataclass(frozen=True)
class LabelledData:
    """Examples from one or more data sets, with their size cap and the number of unusable inputs."""

    examples: list[Example]
    max_side: int
    failures: int
    shrunk_to: int | None
    """The lowest size cap that an image has met."""


def prepare(source: str, out: str, options: ReadOptions, teacher: Weights | None = None) -> PreparationReport:
    """Check the labelled data at `source`, and write it to `out` as Parquet, with a teacher's maps if one is given."""
    if options.layout == "unlabelled" and not teacher:
        raise UsageError("unlabelled pictures teach nothing by themselves; name a model with --teacher")
    out = storage.canonical(out)
    if storage.filesystem(out).isfile(out):
        raise UsageError(f"--out {out} is a file, not a folder")
    report = PreparationReport(take_inventory(storage.canonical(source), options.layout, options.meaning))
    with given_cluster():
        require_shared([entry.image for entry in report.inventory.entries[:1]], [out])
        examples = _examples(report, options, LOCAL_IMAGES)
        write_prepared(out, with_teacher(examples, teacher) if teacher else examples, options.max_side)
    return report


def load_labelled(sources: Sequence[str], cameras: Cameras | None = None, *, apart: bool = False) -> LabelledData:
    """Load prepared folders, and raw data, which is prepared in memory on the way.

    With `apart`, a data set that has the name of an earlier one is named by its source.
    """
    examples: list[Example] = []
    caps_met: list[int] = []
    options, max_side, failures = ReadOptions(cameras=cameras or Cameras()), 0, 0
    for source in dict.fromkeys(map(storage.canonical, sources)):
        if is_prepared(source):
            found, cap = read_prepared(source)
            found = [_as_counted(example, options.cameras) for example in found]
        else:
            report = PreparationReport(take_inventory(source, None, options.meaning))
            found, cap = _held(_examples(report, options, HELD_IMAGES), source), options.max_side
            for line in [*report.inventory.notes, *report.inventory.dropped_lines()]:
                log.warning(line)
            failures += len(report.inventory.failures)
        taken = {example.dataset for example in examples} if apart else ()
        found = [replace(own, dataset=source) if own.dataset in taken else own for own in found]
        examples += sorted(found, key=lambda example: example.name)
        max_side = max(max_side, cap)
        caps_met += [cap] * any(max(example.width, example.height) >= cap for example in found)
    return LabelledData(_without_copies(examples), max_side, failures, min(caps_met, default=None))


def _held(examples: Iterable[Example], source: str) -> list[Example]:
    held, size = [], 0
    for example in examples:
        held.append(example)
        if (size := size + len(bytes(example.image))) > MAX_RAW_BYTES:
            raise UsageError(f"{source} is over {MAX_RAW_BYTES // 2**30} GiB; run `cpnet prepare` on it first")
    return held


def _without_copies(examples: list[Example]) -> list[Example]:
    """A benchmark keeps its own repeats, as published scores do. Elsewhere an image counts once, test first."""
    tested = {example.digest for example in examples if example.split == "test"}
    kept: dict[object, Example] = {}
    for example in examples:
        if example.split == "test" or example.digest not in tested:
            place_in_benchmark = None if example.is_undivided else (example.split, example.name.rpartition("/")[2])
            kept.setdefault((example.digest, place_in_benchmark), example)
    if copies := len(examples) - len(kept):
        log.warning(f"Left out {copies:,} images that are copies of others.")
    return list(kept.values())


def _as_counted(example: Example, cameras: Cameras) -> Example:
    """The example within the region that `count` would use for its camera."""
    name = next((name for name in cameras.named if example.camera in (name, safe_name(name))), None)
    if name is None:
        if example.is_undivided and not example.region and any(c.view.counted for c in cameras.named.values()):
            raise UsageError(
                f"the cameras file does not list the camera of {example.name} ({example.camera or 'unknown'}), so its "
                "region is unknown; list it, or put the image in a folder with its camera's name"
            )
        return example
    counted = cameras.named[name].view.counted
    if example.region and example.region != counted:
        raise UsageError(f"{example.name} was prepared with another region of interest; prepare it again")
    example = replace(example, camera=name)
    return example.within(counted) if counted else example


def _examples(report: PreparationReport, options: ReadOptions, limits: LocalLimits) -> Iterator[Example]:
    inventory = report.inventory
    # Test images go first, so that their copies among the training images are known when they come.
    entries = sorted(inventory.entries, key=lambda entry: entry.split != "test")
    test_images, convert = {}, partial(_convert, inventory.root, options)
    with progress("Preparing") as update:
        for done, outcome in enumerate(map_anywhere(convert, entries, limits), start=1):
            update(done / len(entries), f"{done:,} of {len(entries):,} images")
            if isinstance(outcome, Dropped):
                if outcome.is_fatal:
                    raise UsageError(outcome.cause)
                inventory.failures.append(outcome)
                continue
            example, _ = outcome
            if example.split == "test":
                test_images[example.digest] = example.name
            elif example.digest in test_images:
                inventory.left_out.append(Dropped(example.name, f"it is the test image {test_images[example.digest]}"))
                continue
            report.add(*outcome)
            yield example
    if not report.tallies:
        first = inventory.failures[0]
        raise UsageError(f"no image in {inventory.root} is usable; for example {first.name}: {first.cause}")


def _convert(root: str, options: ReadOptions, entry: Entry) -> Outcome:
    name = entry.image.removeprefix(f"{root}/")
    try:
        whole, outside = make_example(entry, name, read_file, options.max_side, partial(place, options.cameras, root))
        example = _as_counted(whole, options.cameras)
    except (UnreadableError, UsageError) as error:
        return Dropped(name, describe(error), is_fatal=isinstance(error, UsageError))
    return example, outside + whole.count - example.count
