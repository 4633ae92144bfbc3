"""Scores models on what they were never trained on. It needs neither Ray nor MLflow, so it runs on a bare GPU machine.

    python -m benchmarks.unseen cpnet-lite cpnet --cameras DIR --ucf UCF_CC_50 --voc VOC2007 --test ShanghaiTech

--cameras has a folder for each camera, with its frames and a CSV file of image,count.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import cpnet
from cpnet.examples import select_split
from cpnet.files import read_bytes
from cpnet.runtime.enlarging import enlarged
from cpnet.runtime.quantisation import simulated_counts
from cpnet.weights import read_weights
from pipelines import storage
from pipelines.bundle.corpus import BODIES, is_held_out_empty
from pipelines.datasets.inventory import take_inventory
from pipelines.datasets.preparation import load_labelled

EMPTY_PHOTOGRAPHS = 500
# Model-labelled: the VOC photographs that show people although they have no box, and a clip's frames of one person.
NOT_EMPTY = {"005633"}
ALONE = ((80, 180), (240, 440), (520, 680), (760, 860), (940, 1180), (1240, 1340))


def counts(counter, images) -> np.ndarray:
    return np.array([result.count for result in counter.map(images)])


def counts_and_truth(counter, examples) -> tuple[np.ndarray, np.ndarray]:
    return counts(counter, (bytes(e.image) for e in examples)), np.array([e.count for e in examples])


def on_camera(model: str, counter, folder: Path, thorough: bool) -> dict:
    examples = load_labelled([str(folder)]).examples
    counted, truth = counts_and_truth(counter, examples)
    scores = {"error %": 100 * np.abs(counted - truth).sum() / truth.sum()}
    scores["bias %"] = 100 * (counted.sum() / truth.sum() - 1)
    if thorough:
        for name, factor in (("halved %", 0.5), ("doubled %", 2)):
            scaled = counts(counter, (ImageOps.scale(Image.fromarray(e.pixels()), factor) for e in examples))
            scores[name] = 100 * np.mean(np.abs(scaled - counted) / np.maximum(counted, 1))
        exact, _ = counts_and_truth(cpnet.load(model, exact=True), examples)
        weights = read_weights(model)
        images = [enlarged(e.pixels(), weights.architecture.enlargement(e.width, e.height)) for e in examples]
        simulated = weights.quantisation.gain * np.array(simulated_counts(weights, images, weights.quantisation))
        for name, own in (("default", counted), (f"simulated {weights.quantisation.precision}", simulated)):
            gaps = np.abs(own - exact)
            scores[f"{name}, from exact %"] = 100 * np.mean(gaps / np.maximum(exact, 1))
            scores[f"{name}, frames over 3% and one person"] = np.sum(gaps > np.maximum(0.03 * exact, 1))
    return scores


def on_ucf(counter, folder: str) -> dict:
    counted, truth = counts_and_truth(counter, load_labelled([folder]).examples)
    errors, shares = counted - truth, counted / truth
    return {"mae": np.abs(errors).mean(), "bias": errors.mean(), "lowest share of the truth": shares.min()}


def on_empty(counter, folder: str) -> dict:
    entries = take_inventory(storage.canonical(folder), "voc", BODIES).entries
    paths = sorted(entry.image for entry in entries if is_held_out_empty(entry))
    paths = [path for path in paths if Path(path).stem not in NOT_EMPTY][:EMPTY_PHOTOGRAPHS]
    counted = counts(counter, map(read_bytes, paths))
    scores = {"images": len(paths), "mean": counted.mean(), "most": counted.max(), "over 3": np.sum(counted > 3)}
    return scores | {Path(paths[place]).name: counted[place] for place in np.argsort(-counted)[:5]}


def on_lone_people(counter, video: str) -> dict:
    import av

    chosen = {number for first, last in ALONE for number in range(first, last + 1, 20)}
    with av.open(video) as clip:
        counted = counts(counter, (frame.to_image() for n, frame in enumerate(clip.decode(video=0)) if n in chosen))
    return {"frames": len(counted), "from 0.7 to 1.3": np.sum(abs(counted - 1) <= 0.3), "least": counted.min()}


def on_test(counter, folder: str) -> dict:
    test, scores = select_split(load_labelled([folder]).examples, "test"), {}
    for dataset in sorted({example.dataset for example in test}):
        errors = np.subtract(*counts_and_truth(counter, [example for example in test if example.dataset == dataset]))
        own = {"mae": np.abs(errors).mean(), "rmse": np.sqrt(np.square(errors).mean()), "bias": errors.mean()}
        scores |= {f"{dataset} {name}": value for name, value in own.items()}
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--cameras", type=Path)
    parser.add_argument("--thorough", action="store_true", help="also halve and double the frames, and count --exact")
    parser.add_argument("--ucf", help="UCF_CC_50")
    parser.add_argument("--voc", help="PASCAL VOC 2007, for the photographs without people that training leaves out")
    parser.add_argument("--alone", help="Intel IoT DevKit's one-by-one-person-detection.mp4")
    parser.add_argument("--test", help="a benchmark, whose test split is scored")
    options = parser.parse_args()
    for model in options.models:
        counter = cpnet.load(model)

        def show(name: str, scores: dict) -> None:
            print(model, name, json.dumps({key: round(float(x), 3) for key, x in scores.items()}), flush=True)  # noqa: B023

        for table in sorted(options.cameras.glob("*/*.csv")) if options.cameras else ():
            show(table.parent.name, on_camera(model, counter, table.parent, options.thorough))
        for name, scored in (("ucf", on_ucf), ("voc", on_empty), ("alone", on_lone_people), ("test", on_test)):
            if folder := getattr(options, name):
                show(name, scored(counter, folder))


if __name__ == "__main__":
    main()
