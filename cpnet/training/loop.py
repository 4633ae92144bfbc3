"""The training loop. It is data-parallel when torch.distributed is initialised, and needs nothing else."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.utils.data import DataLoader, default_convert

from cpnet.errors import CpnetError, UsageError
from cpnet.examples import Example
from cpnet.labels.scores import Score, score, summarise
from cpnet.media.pictures import Floats, Pixels
from cpnet.network.architecture import LITE
from cpnet.network.model import CPNet
from cpnet.runtime.enlarging import with_enlarging
from cpnet.runtime.hardware import best_device, reduced_precision
from cpnet.threads import map_in_threads
from cpnet.training.by_crop import ByCrop
from cpnet.training.crops import Batch, Crops
from cpnet.training.hints import Hints
from cpnet.training.losses import LOSSES, miscount, stray
from cpnet.training.optimisers import Optimisers
from cpnet.training.recipes import Recipe
from cpnet.training.sources import cache_bytes
from cpnet.training.state import TrainingState
from cpnet.training.winograd import Winograd

EPOCH_DECAY = 0.995
WARM_UP_SHARE = 0.03
NORMALISATION_SHARE = 0.3
NORMALISATION_MOMENTUM = 0.1
COLLAPSED_SHARE = 0.01


@dataclass(frozen=True)
class Step:
    """What one optimiser step did."""

    number: int
    done: float
    """The share of the run that is over, by steps or by the time budget, whichever is further."""
    loss: float
    learning_rate: float
    validation: dict[str, Any] | None
    """Scores, on the steps that validate. Those are the ones to save a checkpoint after."""


def fresh_network(recipe: Recipe) -> CPNet:
    """Build a recipe's untrained network, with ImageNet's front end if it asks for that."""
    torch.manual_seed(recipe.seed)
    network = CPNet(recipe.architecture)
    if recipe.imagenet_front:
        network.front.load_imagenet()
    return network


class Trainer:
    """Trains a network by a recipe, validating it and keeping its best weights."""

    def __init__(
        self,
        network: CPNet,
        recipe: Recipe,
        training: Sequence[Example],
        validation: Sequence[Example],
        *,
        minutes: float | None = None,
        device: torch.device | None = None,
        loader_processes: int = 0,
        feed: Callable[[Iterator[list[int]]], Iterable[Batch | tuple[Tensor, Tensor]]] | None = None,
        resume_from: Path | None = None,
        teacher: CPNet | None = None,
    ) -> None:
        """`feed` turns lists of crop numbers into batches, in place of a loader on this machine."""
        self.rank, self.workers = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        check_training(recipe, training, validation, self.workers)
        self.recipe, self.training, self.validation = recipe, training, validation
        self.budget_s = minutes * 60 if minutes else math.inf
        self.total_steps = math.ceil(recipe.epochs * len(training) / recipe.batch_size)
        self.device = device or best_device()
        self.loader_processes, self.feed = loader_processes, feed or self._load
        self.precision = reduced_precision(self.device) if recipe.mixed_precision else None
        network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if not recipe.train_front:
            *frozen, _weight, _bias = network.front.parameters()
            for parameter in frozen:
                parameter.requires_grad_(False)
        for name in recipe.frozen:
            network.get_submodule(name).requires_grad_(False)
        scaler = torch.amp.GradScaler(self.device.type, enabled=self.precision == torch.float16)
        self.state = TrainingState(network, Optimisers(network, recipe), scaler)
        if resume_from:
            self.state.restore(resume_from)
        self.model: nn.Module = network
        self._hints = Hints(network, teacher) if teacher and recipe.hint_weight else None
        self._by_crop = None if self._hints else self._crop_by_crop()
        if self.workers > 1:
            # Only running statistics ever change, and a frozen transformer's buffers are hundreds of megabytes.
            self.model = nn.parallel.DistributedDataParallel(
                network, forward_sync_buffers=recipe.normalisation_steps > 0
            )

    def run(self) -> Iterator[Step]:
        """Train to the end, yielding after each step. The best weights are then in `state.best_weights`."""
        state = self.state
        batches = iter(self.feed(self._shares()))
        started = time.monotonic() - state.elapsed_s
        steps_per_round = math.ceil(self.recipe.validate_every * len(self.training) / self.recipe.batch_size)
        while self._done() < 1:
            learning_rate = self._learning_rate()
            pixels, target = map(torch.as_tensor, next(batches))
            loss = self._optimise(pixels, target, learning_rate)
            state.step += 1
            # All workers must see one clock, or they would stop at different steps.
            loss, state.elapsed_s = self._mean_over_workers(loss, time.monotonic() - started)
            if not math.isfinite(loss):
                raise CpnetError(f"training diverged: the loss at step {state.step} is {loss}; lower the learning rate")
            due = state.step % steps_per_round == 0 or self._done() >= 1
            yield Step(state.step, self._done(), loss, learning_rate, self._validate() if due else None)

    @torch.inference_mode()
    def predict(self, example: Example) -> Floats:
        """Compute an example's density map with the network as it is now."""
        factor = self.recipe.architecture.enlargement(example.width, example.height)
        (density,) = with_enlarging(self._densities, [example.seen()[0]], [factor])
        return example.region.paste(density, example.width, example.height) if example.region else density

    def _densities(self, images: Sequence[Pixels]) -> list[Floats]:
        network = self.state.network.eval()
        with self._autocast():
            return [network(torch.tensor(pixels, device=self.device)[None])[0].cpu().numpy() for pixels in images]

    def _crop_by_crop(self) -> ByCrop | None:
        recipe, threads = self.recipe, torch.get_num_threads()
        is_quicker = recipe.architecture.front == LITE.front and threads <= recipe.batch_size
        if self.device.type != "cpu" or self.workers > 1 or not (is_quicker or recipe.max_crop_norm):
            return None
        return ByCrop(self.state.network, threads, recipe.max_crop_norm and recipe.max_crop_norm / recipe.batch_size)

    def _done(self) -> float:
        return min(1.0, max(self.state.step / self.total_steps, self.state.elapsed_s / self.budget_s))

    def _learning_rate(self) -> float:
        recipe = self.recipe
        if recipe.schedule == "exponential":
            return recipe.learning_rate * EPOCH_DECAY ** (self.state.step * recipe.batch_size // len(self.training))
        warmth = min(1.0, 0.05 + self._done() / WARM_UP_SHARE)
        return recipe.learning_rate * warmth * (1 + math.cos(math.pi * self._done())) / 2

    def _shares(self) -> Iterator[list[int]]:
        """For each step to come, the numbers of this worker's crops."""
        size = self.recipe.batch_size
        for step in range(self.state.step, self.total_steps):
            yield list(range(step * size + self.rank, (step + 1) * size, self.workers))

    def _load(self, shares: Iterator[list[int]]) -> Iterable[Any]:
        crops: Any = Crops(self.training, self.recipe, cache_bytes(self.workers))
        if self.loader_processes:
            crops.sources.preload(self.loader_processes)
        elif self._by_crop:
            # Cut between steps, they would leave all cores but one idle.
            return map_in_threads(crops.batch, shares, 1)
        return DataLoader(
            crops,
            batch_sampler=shares,
            collate_fn=default_convert,
            num_workers=self.loader_processes,
            multiprocessing_context="fork" if self.loader_processes else None,
            pin_memory=self.device.type == "cuda",
        )

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.precision, enabled=self.precision is not None)

    def _optimise(self, pixels: Tensor, target: Tensor, learning_rate: float) -> float:
        network, scaler = self.state.network, self.state.scaler
        # A few crops' statistics swing with their crowds and hide the density that is to be learnt.
        is_live = self.state.step < self.recipe.normalisation_steps and self._done() < NORMALISATION_SHARE
        if network.training != is_live:
            network.train(is_live)
        for layer in network.modules() if is_live else ():
            if isinstance(layer, nn.BatchNorm2d):
                # The first batches replace the initial statistics outright, which a short run would freeze in.
                layer.momentum = max(NORMALISATION_MOMENTUM, 1 / (self.state.step + 1))
        network.zero_grad()
        if self._by_crop and not is_live:
            loss = self._by_crop.backward(self._loss, pixels, target)
        else:
            loss = self._loss(self.model, pixels, target)
            torch.autograd.backward(scaler.scale(loss))
        self.state.optimisers.step(learning_rate, scaler)
        return loss.item()

    def _loss(self, model: nn.Module, pixels: Tensor, target: Tensor) -> Tensor:
        with Winograd() if self.device.type == "cpu" and not self.precision else self._autocast():
            pixels = pixels.to(self.device, non_blocking=True)
            predicted, unexplained = self._hints.follow(model, pixels) if self._hints else (model(pixels), 0)
        known = (target := target.to(self.device, non_blocking=True)) >= 0
        maps = (predicted * known, target * known)
        loss = LOSSES[self.recipe.loss](*maps) + self.recipe.hint_weight * unexplained
        for weight, term in ((self.recipe.stray_weight, stray), (self.recipe.miscount_weight, miscount)):
            if weight:
                loss = loss + weight * term(*maps)
        # Workers' gradients are averaged, so a worker with more of the batch must weigh more.
        return loss * (len(pixels) * self.workers / self.recipe.batch_size)

    def _validate(self) -> dict[str, Any]:
        if self.workers > 1:
            for name, statistics in self.state.network.named_buffers():
                if "running_" in name:
                    dist.broadcast(statistics, src=0)
        share = self.validation[self.rank :: self.workers]
        scores = self._gather([score(e, self.predict(e), (e.width, e.height)) for e in share])
        _refuse_collapse(scores, self.state.step)
        summary = summarise(scores)
        self.state.keep_if_best(summary["mae"])
        return summary

    def _mean_over_workers(self, *values: float) -> list[float]:
        if self.workers == 1:
            return list(values)
        totals = torch.tensor(values, dtype=torch.float64, device=self.device)
        dist.all_reduce(totals)
        return (totals / self.workers).tolist()

    def _gather[T](self, items: list[T]) -> list[T]:
        shares = [items] * self.workers
        if self.workers > 1:
            dist.all_gather_object(shares, items)
        return [item for share in shares for item in share]


def check_training(recipe: Recipe, training: Sequence[Example], validation: Sequence[Example], workers: int) -> None:
    """Raise UsageError if these images and workers could not train a model."""
    if len(training) + len(validation) < 2 or not validation:
        raise UsageError("training needs at least two training images")
    if counted := next((example for example in [*training, *validation] if example.is_count_only), None):
        raise UsageError(f"{counted.name} has only a count, which can score a model; to train, mark each person")
    if not any(len(example.points_xy) for example in training):
        raise UsageError("no training image has a labelled head, so the model could only learn to answer zero")
    if workers > recipe.batch_size:
        raise UsageError(f"{workers} workers cannot share a batch of {recipe.batch_size}; raise --batch-size")


def _refuse_collapse(scores: Sequence[Score], step: int) -> None:
    predicted, labelled = fmean(s.predicted for s in scores), fmean(s.labelled for s in scores)
    if not COLLAPSED_SHARE * labelled <= predicted < math.inf:
        raise CpnetError(
            f"training collapsed: at step {step} the model counts {predicted:.2g} people in validation images "
            f"that hold {labelled:.0f} on average; lower the learning rate"
        )
