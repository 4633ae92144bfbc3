"""What a model counts where nobody is, and how well its points find heads.

python benchmarks/robustness.py --empty DIR/held-out       # from benchmarks/empty_scenes.py
python benchmarks/robustness.py --points SHANGHAITECH/part_B_final
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial import KDTree

import cpnet
from cpnet.examples import select_split
from pipelines.prepare import load_labelled

RADII_PX = (8, 16)


def empty_frames(counter: cpnet.Counter, folder: Path) -> None:
    rng = np.random.default_rng(0)
    for height, width in ((480, 640), (2160, 3840)):
        frames = {
            name: np.full((height, width, 3), v, np.uint8) for name, v in (("black", 0), ("grey", 128), ("white", 255))
        }
        frames["noise"] = rng.integers(0, 256, (height, width, 3), np.uint8)
        print(f"{width}x{height}:", ", ".join(f"{name} {counter(frame).count:.2f}" for name, frame in frames.items()))
    counts = {path.stem: counter(path).count for path in sorted(folder.iterdir())}
    print(
        f"photographs: mean {np.mean(list(counts.values())):.2f};", ", ".join(f"{n} {c:.1f}" for n, c in counts.items())
    )


def points(counter: cpnet.Counter, data: Path) -> None:
    """A point is right if it can be paired, one to one, with a labelled head within the radius."""
    found, labelled, errors, matched = 0, 0, [], dict.fromkeys(RADII_PX, 0)
    for example in select_split(load_labelled([str(data)]).examples, "test"):
        result = counter(example.image)
        heads = result.points()
        found, labelled = found + len(heads), labelled + example.count
        errors.append(result.count - example.count)
        for radius in RADII_PX if len(heads) else ():
            near = KDTree(heads).sparse_distance_matrix(KDTree(example.points_xy), radius, output_type="coo_matrix")
            matched[radius] += int((maximum_bipartite_matching(near.tocsr()) >= 0).sum())
    print(f"{len(errors)} images, MAE {np.abs(errors).mean():.2f}, RMSE {np.sqrt(np.square(errors).mean()):.2f}")
    for radius, hits in matched.items():
        print(f"within {radius} px: precision {hits / found:.1%}, recall {hits / labelled:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="cpnet")
    parser.add_argument("--empty", type=Path)
    parser.add_argument("--points", type=Path)
    options = parser.parse_args()
    if options.empty:
        empty_frames(cpnet.load(options.model), options.empty)
    if options.points:
        points(cpnet.load(options.model), options.points)
