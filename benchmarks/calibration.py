"""Measures what profiles, checks and flags do for cameras that the model has never seen.

    python -m benchmarks.calibration ShanghaiTech [--cameras DIR] [--flags] [--views] [--teacher] [--model REF]

DIR has a folder for each camera, with its frames and a CSV file of image,count.
"""

import argparse
import json
import time
from collections import Counter
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter, ImageOps

import cpnet
from cpnet.examples import select_split
from cpnet.media.pictures import encoded, load_picture
from cpnet.profiles.correction import learn_correction
from cpnet.profiles.counting import count_profiled
from cpnet.profiles.learning import Footage, NotLearntError, Observation
from cpnet.profiles.profile import MOVED, Profile
from cpnet.profiles.scales import telling_scales, useful_scales
from cpnet.threads import map_in_threads
from cpnet.training.augment import with_noise
from pipelines.calibrate.second_opinion import with_teacher
from pipelines.datasets.preparation import load_labelled

FRAMES, TYPED, SPLITS = 48, 20, 10
SPOILERS = {
    **{f"shrunk {k} times": lambda image, k=k: ImageOps.scale(image, 1 / k) for k in (3, 5, 7, 10)},
    **{f"darkened {k} times": lambda image, k=k: image.point(lambda level: level // k) for k in (8, 16, 32)},
    **{f"blurred by {k} px": lambda image, k=k: image.filter(ImageFilter.GaussianBlur(k)) for k in (1, 2, 3, 5)},
}


def error(counted, truth) -> float:
    return 100 * np.abs(np.subtract(counted, truth)).sum() / np.sum(truth)


def pasted(pixels, crowd: Image.Image, box: tuple[float, float, float, float]):
    image = Image.fromarray(pixels)
    left, top, right, bottom = np.rint(np.multiply(box, 2 * image.size)).astype(int).tolist()
    image.paste(ImageOps.fit(crowd, (right - left, bottom - top)), (left, top))
    return np.array(image)


def frames_and_truth(folder: Path):
    examples = sorted(load_labelled([str(folder)]).examples, key=lambda example: example.name)
    examples = [examples[n] for n in np.unique(np.linspace(0, len(examples) - 1, FRAMES).round().astype(int))]
    return [e.pixels() for e in examples], np.array([e.count for e in examples], float)


def from_afar(frames, truth):
    """Four neighbouring frames in one, each at half its size."""
    halves = [np.asarray(Image.fromarray(pixels).reduce(2)) for pixels in frames]
    fours = (np.arange(len(frames))[:, None] + np.arange(4)) % len(frames)
    tiled = [np.vstack([np.hstack([halves[a], halves[b]]), np.hstack([halves[c], halves[d]])]) for a, b, c, d in fours]
    return tiled, truth[fours].sum(axis=1)


def at_dusk(frames, truth):
    """A quarter as bright, noisy and compressed."""
    rng = np.random.default_rng(0)
    noisy = (with_noise(Image.fromarray(pixels // 4), 5, rng) for pixels in frames)
    return [load_picture(encoded(image, quality=40)).pixels for image in noisy], truth


def at_1080p(frames, truth):
    return [np.array(ImageOps.scale(Image.fromarray(pixels), 1080 / len(pixels))) for pixels in frames], truth


VIEWS = {"as it is": lambda *own: own, "from afar": from_afar, "at dusk": at_dusk, "at 1080p": at_1080p}


def on_view(counter, frames, truth, has_teacher: bool, crowds) -> dict:
    started, pictures = time.perf_counter(), list(map(load_picture, frames))
    scales = telling_scales(counter, pictures[0])
    seen = list(map_in_threads(lambda own: Observation.of(counter, own, None, scales), pictures, counter.streams))
    alone = (footage := Footage(seen)).sights(may_shrink=True)[0]
    ways, scores = {"plain %": None, "alone %": alone}, {"scale alone": alone.scale}
    if has_teacher:
        fetch = dict(zip(seen, pictures, strict=True)).get
        ways["taught %"], disagreement, failure = with_teacher(counter, None, footage, alone, fetch)
        assert not failure, failure
        scores |= {"scale": ways["taught %"].scale, "disagreement %": 100 * disagreement}
    scores["seconds"] = time.perf_counter() - started
    scores |= {name: error([own.raw_count(way) or 0 for own in seen], truth) for name, way in ways.items()}
    return scores | (with_distant_crowds(counter, alone, frames, crowds) if alone.scale < 1 else {})


def with_distant_crowds(counter, sight, frames, crowds) -> dict:
    """Paste in crowds at a fifth of their size, far smaller than the people that the sight's scale was chosen on."""
    rng, kept = np.random.default_rng(0), []
    for pixels, crowd in zip(frames, crowds, strict=False):
        image = Image.fromarray(pixels)
        image.paste(ImageOps.scale(Image.fromarray(crowd.pixels()), 1 / 5), tuple(rng.integers(100, (1200, 450))))
        shrunk, usual = (
            count_profiled(counter, [load_picture(image)], [None], [Profile("", "", own)])[0].result.count
            for own in (sight, replace(sight, scale=1))
        )
        kept.append(shrunk / usual)
    return {"distant crowds": len(kept), "of them kept to 80%": np.sum(np.array(kept) >= 0.8)}


class Camera:
    def __init__(self, counter, folder: Path, crowd: Image.Image) -> None:
        self.counter, self.crowd = counter, crowd
        self.frames, self.truth = frames_and_truth(folder)
        started = time.perf_counter()
        self.seen = self.observe(self.frames, useful_scales(counter, load_picture(self.frames[0])))
        self.sights = Footage(self.seen).sights(may_shrink=True)
        self.learning_s = time.perf_counter() - started
        self.plain = np.array([own.raw_count(None) for own in self.seen])

    def observe(self, frames, scales=()):
        def see(pixels):
            return Observation.of(self.counter, load_picture(pixels), None, scales)

        return list(map_in_threads(see, frames, self.counter.streams))

    def count(self, pixels, sight, correction=None):
        profile = sight and Profile("", "", sight, correction)
        return count_profiled(self.counter, [load_picture(pixels)], [None], [profile])[0].result

    def without_labels(self) -> dict:
        learnt = [own.raw_count(self.sights[0]) or 0 for own in self.seen]
        scales = telling_scales(self.counter, load_picture(self.frames[0]))
        with_poster = self.observe([pasted(pixels, self.crowd, (0.7, 0, 0.95, 0.18)) for pixels in self.frames], scales)
        sight = Footage(with_poster).sights(may_shrink=True)[0]
        plain, before, after = (
            error(counted, self.truth)
            for counted in (self.plain, *([own.raw_count(s) or 0 for own in with_poster] for s in (None, sight)))
        )
        gone = 100 * (before - after) / (before - plain)
        return {"plain %": plain, "learnt %": error(learnt, self.truth), "poster adds": before - plain, "gone %": gone}

    def with_typed_counts(self) -> dict:
        ways = np.array([[own.raw_count(sight) or 0 for own in self.seen] for sight in self.sights])
        rng, outcomes = np.random.default_rng(0), []
        crowd = pasted(self.frames[0], self.crowd, (0.15, 0.3, 0.85, 1))
        plain_crowd = self.count(crowd, None).count
        for _ in range(SPLITS):
            typed, rest = np.split(rng.permutation(len(self.truth)), [min(TYPED, 2 * len(self.truth) // 3)])
            way, correction = learn_correction(ways[:, typed], self.truth[typed], date.today())
            (counted, low, high), truth = correction(ways[way, rest]), self.truth[rest]
            inside = 100 * np.mean((low <= truth) & (truth <= high))
            kept = 100 * self.count(crowd, self.sights[way], correction).count / plain_crowd
            outcomes.append(
                [error(counted, truth), np.abs(counted - truth).mean(), 100 * correction.error, inside, kept]
            )
        scores = dict(zip(("typed %", "mae", "stated %", "inside %"), np.mean(outcomes, axis=0), strict=False))
        return scores | {"crowd kept %": np.min(outcomes, axis=0)[-1], "crowd, times": plain_crowd / self.truth.max()}

    def with_people_who_stay(self) -> dict:
        scores = {}
        for name, share, box in (("an hour", 1 / 24, (0.3, 0.4, 0.7, 0.8)), ("nine in ten", 0.9, (0, 0, 1, 1))):
            # The very same pixels in each frame, which no living crowd would give.
            crowded = [pasted(pixels, self.crowd, box) for pixels in self.frames[: round(share * len(self.frames))]]
            seen = self.observe(crowded if share < 1 / 2 else crowded[:1])
            seen = [seen[n % len(seen)] for n in range(len(crowded))]
            try:
                sight = Footage(seen + self.seen[len(seen) :]).sights()[0]
            except NotLearntError:
                sight = None
            scores[f"{name} kept %"] = 100 * self.count(crowded[0], sight).count / seen[0].raw_count(None)
        return scores

    def when_moved(self) -> dict:
        learnt, others = self.seen[::2], self.seen[1::2]
        sight = Footage(learnt if len(learnt) >= TYPED else self.seen).sights()[0]
        shifted = [np.roll(p, p.shape[1] // 20, axis=n % 2) for n, p in enumerate(self.frames[1::4])]
        return {
            "unmoved flagged %": 100 * np.mean([own.raw_count(sight) is None for own in others]),
            "shifted flagged %": 100 * np.mean([MOVED in self.count(pixels, sight).flags for pixels in shifted]),
        }

    def speed(self) -> dict:
        sight = next(sight for sight in self.sights if sight.scale == 1 and sight.fixtures.people.any())
        seconds = np.zeros((12, 2))
        for row, pixels in zip(seconds, self.frames, strict=False):
            for column, own in enumerate((None, sight)):
                started = time.perf_counter()
                self.count(pixels, own)
                row[column] = time.perf_counter() - started
        plain, added = np.median(seconds[:, 0]), np.median(np.diff(seconds))
        return {"learning s": self.learning_s, "frame ms": 1000 * plain, "profile adds ms": 1000 * added}


def on_spoilt_crowds(counter, examples) -> dict:
    tally = Counter()
    for example in select_split(examples, "val")[1::2]:
        spoilt = (spoil(Image.fromarray(example.pixels())) for spoil in SPOILERS.values())
        for name, result in zip(SPOILERS, counter.map(spoilt), strict=True):
            if result.count < example.count / 2:
                tally.update(["failed", *(["flagged"] if result.flags else [f"missed, {name}"])])
    test = select_split(examples, "test")
    flagged = [bool(result.flags) for result in counter.map(bytes(example.image) for example in test)]
    return {**tally, "test images flagged %": 100 * np.mean(flagged)}


def show(name: str, scores: dict) -> None:
    print(name, json.dumps({key: round(float(value), 1) for key, value in scores.items()}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shanghaitech")
    parser.add_argument("--cameras", type=Path)
    parser.add_argument("--flags", action="store_true", help="also measure the flags for frames that are hard to judge")
    parser.add_argument("--views", action="store_true", help="only learn without labels, on changed views too")
    parser.add_argument("--teacher", action="store_true", help="the same, and then with cpnet-large")
    parser.add_argument("--model", default=cpnet.DEFAULT_MODEL)
    options = parser.parse_args()
    counter, examples = cpnet.load(options.model), load_labelled([options.shanghaitech]).examples
    crowds = sorted(select_split(examples, "train"), key=lambda example: (abs(example.count - 500), example.name))
    streets = [example for example in select_split(examples, "val") if example.dataset == "shanghaitech-b"][::2]
    for table in sorted(options.cameras.glob("*/*.csv")) if options.cameras else ():
        if options.views or options.teacher:
            own = frames_and_truth(table.parent)
            for view, change in VIEWS.items():
                scores = on_view(counter.in_streams, *change(*own), options.teacher, streets)
                show(f"{table.parent.name} {view}", scores)
            continue
        camera = Camera(counter.in_streams, table.parent, Image.fromarray(crowds[0].pixels()))
        parts = (camera.without_labels, camera.with_typed_counts, camera.with_people_who_stay, camera.when_moved)
        show(table.parent.name, {key: value for part in (*parts, camera.speed) for key, value in part().items()})
    if options.flags:
        show("flags", on_spoilt_crowds(counter, examples))


if __name__ == "__main__":
    main()
