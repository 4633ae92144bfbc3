"""Trains one row of docs/accuracy.md and scores it. It needs neither Ray nor MLflow, so it runs on a bare GPU machine.

    python -m benchmarks.accuracy lite ShanghaiTech no-people --minutes 8 --out runs
    python -m benchmarks.accuracy CP-rIE ShanghaiTech/part_A_final --minutes 8 --out runs
    python -m benchmarks.accuracy lite UCF_CC_50 --folds --minutes 1.5 --out runs

The checkpoint is chosen on validation images, and the test split is scored once, at the end.
"""

import argparse
import json
from pathlib import Path

from cpnet.examples import FOLDS, select_split
from cpnet.hardware import best_device, cores, keep_freed_memory
from cpnet.metrics import score, summarise
from cpnet.training.loop import Trainer, fresh_network
from cpnet.training.product import weights_file
from cpnet.training.recipes import adjusted, find_recipe
from cpnet.weights import read_weights
from pipelines.prepare import load_labelled

# With a time budget, the clock ends the run.
ENDLESS_EPOCHS = 10**6
GPU_BATCH_SIZE = 32


def run(options: argparse.Namespace, fold: int | None) -> list:
    data = load_labelled(options.data)
    training, validation, test = (select_split(data.examples, split, fold) for split in ("train", "val", "test"))
    if not (test := [example for example in test if not example.is_undivided]):
        raise SystemExit("the data has no test split to score; use cpnet train and cpnet evaluate")
    recipe = find_recipe(options.recipe, {example.dataset for example in training})
    initial, on_gpu = options.init and read_weights(options.init), best_device().type == "cuda"
    overrides = {"epochs": ENDLESS_EPOCHS} if options.minutes else {}
    if on_gpu and recipe.vary_footage:  # The paper's recipes keep their batch.
        overrides |= {"batch_size": GPU_BATCH_SIZE, "train_front": True}
    overrides |= json.loads(options.set)
    recipe = adjusted(recipe, overrides, initial.architecture if initial else None, data.max_side)
    network = initial.network() if initial else fresh_network(recipe)
    loaders = cores() - 1 if on_gpu else 0
    trainer = Trainer(network, recipe, training, validation, minutes=options.minutes, loader_processes=loaders)
    for step in trainer.run():
        if step.validation:
            print(f"step {step.number}, {step.done:.0%} done: validation MAE {step.validation['mae']:.1f}", flush=True)
    state = trainer.state
    history = {"recipe": options.recipe, "steps": state.best_step, "val_mae": state.best_mae}
    content = weights_file(
        state.best_weights, recipe.architecture, data.max_side, history, (training, validation), initial
    )
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / f"{options.recipe}{f'-fold-{fold}' if fold else ''}.safetensors").write_bytes(content)
    network.load_state_dict(state.best_weights)
    return [score(e, trainer.predict(e), (e.width, e.height)) for e in test]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipe", help="general, lite, paper or an ablation's name")
    parser.add_argument("data", nargs="+")
    parser.add_argument("--out", type=Path, required=True, help="a folder for the weights")
    parser.add_argument("--minutes", type=float, help="of training, for each fold; default: the recipe's epochs")
    parser.add_argument("--folds", action="store_true", help="cross-validate, as UCF_CC_50 needs")
    parser.add_argument("--init", help="a model to start from")
    parser.add_argument("--set", default="{}", help="fields of the recipe to replace, as JSON")
    options = parser.parse_args()
    keep_freed_memory()
    folds = range(1, FOLDS + 1) if options.folds else [None]
    print(json.dumps(summarise([one for fold in folds for one in run(options, fold)])))


if __name__ == "__main__":
    main()
