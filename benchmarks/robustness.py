"""A model away from the benchmark table: where nobody is, under changes that should not matter, and its points.

python -m benchmarks.robustness --empty DIR/held-out                 # from benchmarks/empty_scenes.py
python -m benchmarks.robustness --changes ShanghaiTech/part_B_final
python -m benchmarks.robustness --points ShanghaiTech/part_B_final
python -m benchmarks.robustness --exact ShanghaiTech
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial import KDTree

import cpnet
from benchmarks.unseen import counts
from cpnet.examples import select_split
from cpnet.media.pictures import encoded
from cpnet.runtime.quantisation import within_tolerance
from pipelines.datasets.preparation import load_labelled

RADII_PX = (8, 16)


CHANGES = {
    "mirrored": ImageOps.mirror,
    "JPEG at 50": lambda image: encoded(image, quality=50),
    "enlarged 2x": lambda image: ImageOps.scale(image, 2),
    "JPEG at 15": lambda image: encoded(image, quality=15),
    "halved": lambda image: ImageOps.scale(image, 0.5),
    "a third as bright": lambda image: ImageEnhance.Brightness(image).enhance(1 / 3),
}


def empty_frames(counter: cpnet.Counter, folder: Path) -> None:
    rng = np.random.default_rng(0)
    for height, width in ((480, 640), (1536, 2048), (2160, 3840)):
        frames = {
            name: np.full((height, width, 3), v, np.uint8) for name, v in (("black", 0), ("grey", 128), ("white", 255))
        }
        frames["noise"] = rng.integers(0, 256, (height, width, 3), np.uint8)
        print(f"{width}x{height}:", ", ".join(f"{name} {counter(frame).count:.2f}" for name, frame in frames.items()))
    found = counts(counter, paths := sorted(folder.iterdir()))
    print(
        f"photographs: mean {found.mean():.2f};",
        ", ".join(f"{p.stem} {c:.1f}" for p, c in zip(paths, found, strict=True)),
    )


def changes(counter: cpnet.Counter, examples: list) -> None:
    plain, labelled = counts(counter, (bytes(e.image) for e in examples)), [example.count for example in examples]
    for name, change in CHANGES.items():
        found = counts(counter, (change(Image.fromarray(example.pixels())) for example in examples))
        gap, error = np.abs(found / plain - 1).mean(), np.abs(found - labelled).mean()
        print(f"{name}: {gap:.1%} from the plain frame on average, MAE {error:.1f}, {len(found)} images", flush=True)


def against_exact(model: str, examples: list) -> None:
    default, exact = (counts(cpnet.load(model, exact=e), (bytes(x.image) for x in examples)) for e in (False, True))
    gaps, labelled = np.abs(default / exact - 1), [example.count for example in examples]
    errors = " and ".join(f"{np.abs(own - labelled).mean():.2f}" for own in (default, exact))
    print(f"{len(gaps)} images: {gaps.mean():.2%} mean, {gaps.max():.2%} worst; MAE {errors} (default, exact)")
    print(f"within the tolerance: {within_tolerance(default, exact, labelled)}")


def points(counter: cpnet.Counter, examples: list) -> None:
    """A point is right if it can be paired, one to one, with a labelled head within the radius."""
    found, labelled, matched = 0, 0, dict.fromkeys(RADII_PX, 0)
    for example, result in zip(examples, counter.map(bytes(e.image) for e in examples), strict=True):
        heads = result.points()
        found, labelled = found + len(heads), labelled + example.count
        for radius in RADII_PX if len(heads) else ():
            near = KDTree(heads).sparse_distance_matrix(KDTree(example.points_xy), radius, output_type="coo_matrix")
            matched[radius] += int((maximum_bipartite_matching(near.tocsr()) >= 0).sum())
    for radius, hits in matched.items():
        print(f"within {radius} px: precision {hits / found:.1%}, recall {hits / labelled:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=cpnet.DEFAULT_MODEL)
    parser.add_argument("--empty", type=Path)
    parser.add_argument("--changes", help="on its test images")
    parser.add_argument("--points", help="on its test images")
    parser.add_argument("--exact", help="on its validation images")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth image")
    options = parser.parse_args()

    def split(data: str, name: str) -> list:
        return select_split(load_labelled([data]).examples, name)[:: options.every]

    if options.empty:
        empty_frames(cpnet.load(options.model), options.empty)
    if options.changes:
        changes(cpnet.load(options.model), split(options.changes, "test"))
    if options.points:
        points(cpnet.load(options.model), split(options.points, "test"))
    if options.exact:
        against_exact(options.model, split(options.exact, "val"))
