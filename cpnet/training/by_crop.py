"""Gradients on a CPU, a crop for each core. That is quicker than all cores sharing each small convolution."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import torch
from torch import Tensor, nn

from cpnet.runtime.hardware import one_thread_each

type Loss = Callable[[nn.Module, Tensor, Tensor], Tensor]


class ByCrop:
    """Takes a batch through a network crop by crop. Its normalisation must be frozen."""

    def __init__(self, network: nn.Module, threads: int, max_norm: float | None) -> None:
        """`max_norm` limits each crop's share of the gradient."""
        self._network, self._max_norm, self._own = network, max_norm, threading.local()
        self._pool = ThreadPoolExecutor(threads)

    def backward(self, loss_of: Loss, pixels: Tensor, target: Tensor) -> Tensor:
        """Set the network's gradients to those of the crops' summed loss, and return that loss."""

        def of_crop(crop: tuple[Tensor, Tensor]) -> list[Tensor]:
            if not hasattr(self._own, "twin"):
                self._own.twin = _twin(self._network)
            loss = loss_of(self._own.twin, *crop)
            gradients = torch.autograd.grad(loss, _trained(self._own.twin))
            if self._max_norm and (norm := nn.utils.get_total_norm(gradients)) > self._max_norm:
                gradients = torch._foreach_mul(gradients, self._max_norm / norm)
            return [loss.detach(), *gradients]

        totals = [torch.zeros(()), *map(torch.zeros_like, trained := _trained(self._network))]
        with one_thread_each():
            # Added in order, so that a run can be repeated to the bit.
            for own in self._pool.map(of_crop, zip(pixels.split(1), target.split(1), strict=True)):
                torch._foreach_add_(totals, own)
        for parameter, gradient in zip(trained, totals[1:], strict=True):
            parameter.grad = gradient
        return totals[0]


def _trained(network: nn.Module) -> list[Tensor]:
    return [parameter for parameter in network.parameters() if parameter.requires_grad]


def _twin(network: nn.Module) -> nn.Module:
    """The same memory under other parameters. Threads that share a parameter can deadlock autograd."""
    shared: dict[int, Tensor] = {id(buffer): buffer for buffer in network.buffers()}
    shared |= {id(own): nn.Parameter(own.detach(), own.requires_grad) for own in network.parameters()}
    return deepcopy(network, shared)
