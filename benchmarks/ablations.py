"""Shows on a CPU that the paper's recipe and each ablation learn: the loss on validation crops, before and after.

    python -m benchmarks.ablations ShanghaiTech/part_A_final [--steps 24]

So few steps cannot rank them. benchmarks/accuracy.py trains one in earnest.
"""

import argparse
from itertools import islice

import torch

from cpnet.examples import select_split
from cpnet.network.architecture import ABLATIONS
from cpnet.runtime.hardware import keep_freed_memory
from cpnet.training.crops import Crops
from cpnet.training.loop import Trainer, fresh_network
from cpnet.training.losses import LOSSES
from cpnet.training.recipes import find_recipe
from pipelines.datasets.preparation import load_labelled

VALIDATION_CROPS = 8


@torch.no_grad()
def held_out_loss(trainer: Trainer) -> float:
    """With the batch's own statistics, as the running ones have not settled yet."""
    batch = Crops(trainer.validation, trainer.recipe).batch(range(VALIDATION_CROPS))
    pixels, target = (torch.from_numpy(part).to(trainer.device) for part in batch)
    return float(LOSSES[trainer.recipe.loss](trainer.state.network.train()(pixels), target))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--steps", type=int, default=24)
    options = parser.parse_args()
    keep_freed_memory()
    examples = [example for example in load_labelled([options.data]).examples if example.dataset == "shanghaitech-a"]
    for name in ("paper", *ABLATIONS):
        recipe = find_recipe(name, ["shanghaitech-a"])
        trainer = Trainer(fresh_network(recipe), recipe, select_split(examples, "train"), select_split(examples, "val"))
        before = held_out_loss(trainer)
        list(islice(trainer.run(), options.steps))
        parameters = sum(parameter.numel() for parameter in trainer.state.network.parameters())
        print(
            f"{name}: {parameters / 1e6:.2f} M parameters, loss {before:.2f} -> {held_out_loss(trainer):.2f}",
            flush=True,
        )
