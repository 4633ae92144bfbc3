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
from cpnet.labels.scores import score, summarise
from cpnet.runtime.hardware import best_device, cores, keep_freed_memory
from cpnet.training.loop import Trainer
from cpnet.training.recipes import find_recipe
from cpnet.training.setup import Method, Setup
from cpnet.weights import read_weights
from pipelines.datasets.preparation import load_labelled

# With a time budget, the clock ends the run.
ENDLESS_EPOCHS = 10**6
GPU_BATCH_SIZE = 32


def run(options: argparse.Namespace, fold: int | None) -> list:
    data, on_gpu = load_labelled(options.data), best_device().type == "cuda"
    if not (test := [example for example in select_split(data.examples, "test", fold) if not example.is_undivided]):
        raise SystemExit("the data has no test split to score; use cpnet train and cpnet evaluate")
    overrides = {"epochs": ENDLESS_EPOCHS} if options.minutes else {}
    if on_gpu and find_recipe(options.recipe).vary_footage:  # The paper's recipes keep their batch.
        overrides |= {"batch_size": GPU_BATCH_SIZE, "train_front": True}
    method = Method(options.recipe, overrides | json.loads(options.set), options.minutes, fold)
    setup = Setup(method, data.examples, data.max_side, options.init and read_weights(options.init))
    pace = {"minutes": options.minutes, "loader_processes": cores() - 1 if on_gpu else 0}
    trainer = Trainer(setup.network(), setup.recipe, setup.training, setup.validation, **pace)
    for step in trainer.run():
        if step.validation:
            print(f"step {step.number}, {step.done:.0%} done: validation MAE {step.validation['mae']:.1f}", flush=True)
    state = trainer.state
    content = setup.weights_file(state.best_weights, state.best_step, state.best_mae)
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / f"{options.recipe}{f'-fold-{fold}' if fold else ''}.safetensors").write_bytes(content)
    state.network.load_state_dict(state.best_weights)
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
