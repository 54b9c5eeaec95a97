"""Keep a little of what the first steps compute. Nothing is read from the GPU until the trial is over."""

from __future__ import annotations

import sys
from typing import Any, Iterator, Mapping

from ...protocol.trials import WARM_UP_STEPS

MOST_LOSSES = 10  # Later on, training has made large differences out of rounding.
MOST_UPDATES = 3
MOST_OUTPUTS = WARM_UP_STEPS  # These cost time, so they end with the warm-up.
MOST_TENSORS = 4
SAMPLED_VALUES = 256
SAMPLED_WEIGHTS = 16
DEEPEST = 3


class Results:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._losses: list[Any] = []
        self._gradients: list[Any] = []
        self._next_gradient: list[Any] = []
        self._weights: list[list[Any]] = []
        self._outputs: dict[str, list[list[Any]]] = {}
        self._tokens: list[Any] = []

    def loss(self, loss: Any) -> None:
        if len(self._losses) < MOST_LOSSES and loss.numel() == 1:
            self._losses.append(loss.detach().clone())

    @property
    def wants_updates(self) -> bool:
        return len(self._weights) < MOST_UPDATES

    def gradient(self, optimizer: Any) -> None:
        """Note the size of the gradient before an update, since some optimisers then write into it."""
        scale = getattr(optimizer, "grad_scale", None)  # A GradScaler leaves it to a fused optimiser to divide by this.
        norms = [each.grad.detach().norm() for each in self._weights_of(optimizer) if self._is_plain(each.grad)]
        self._next_gradient = norms if scale is None else [norm / scale.to(norm.device) for norm in norms]

    def update(self, optimizer: Any) -> None:
        """Note where some of the weights now are. After an overflow, only a fused optimiser is called at all."""
        if not self.wants_updates or getattr(optimizer, "found_inf", False):
            return
        self._gradients.append(self._next_gradient)
        weights = self._weights_of(optimizer)
        chosen = weights[:: max(1, len(weights) // SAMPLED_WEIGHTS)]
        self._weights.append([sample_of(each) for each in chosen])

    def _weights_of(self, optimizer: Any) -> list[Any]:
        return [each for group in optimizer.param_groups for each in group["params"] if self._is_plain(each)]

    def output(self, loop: str, output: Any) -> None:
        kept = self._outputs.setdefault(loop, [])
        if len(kept) < MOST_OUTPUTS:
            tensors = [each for each in tensors_in(self._torch, output) if self._is_plain(each)]
            kept.append([sample_of(each) for each in tensors[:MOST_TENSORS]])

    def token(self, tokens: Any) -> None:
        if len(self._tokens) < MOST_OUTPUTS:
            self._tokens.append(tokens[:, -1].clone())

    def reading(self, loop: str) -> dict[str, object]:
        """Numbers go as text, since JSON has no NaN."""
        weights = [[value for sample in step for value in sample.tolist()] for step in self._weights]
        moves = [_length([new - old for old, new in zip(*pair)]) for pair in zip(weights, weights[1:])]
        gradients = [_length([float(norm) for norm in norms]) for norms in self._gradients if norms]
        return {
            "losses": [repr(float(loss)) for loss in self._losses],
            "gradients": list(map(repr, gradients)),
            "moves": list(map(repr, moves)),
            "outputs": [[list(map(repr, each.tolist())) for each in step] for step in self._outputs.get(loop, ())],
            "tokens": [each.tolist() for each in self._tokens],
        }

    def _is_plain(self, tensor: Any) -> bool:
        """Arithmetic on a sharded tensor would make the other ranks wait for us."""
        is_ordinary = type(tensor) in (self._torch.Tensor, self._torch.nn.Parameter)
        return is_ordinary and tensor.layout == self._torch.strided and not (tensor.is_nested or tensor.is_complex())


def tensors_in(torch: Any, value: Any, depth: int = 0) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        if value.layout == torch.strided and not value.is_nested and value.numel():
            yield value
    elif depth < DEEPEST and isinstance(value, (Mapping, list, tuple)):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(torch, each, depth + 1)


def sample_of(tensor: Any) -> Any:
    """Take the same places whatever the layout, and copy no more than those. An odd stride meets every column."""
    torch = sys.modules["torch"]
    stride = (tensor.numel() // SAMPLED_VALUES) | 1
    places = torch.arange(0, tensor.numel(), stride, device=tensor.device)
    indices: list[Any] = []
    for size in reversed(tensor.shape):
        indices.insert(0, places % size)
        places = places // size
    return tensor.detach()[tuple(indices)].reshape(-1).double()


def _length(values: list[float]) -> float:
    return float(sum(value * value for value in values) ** 0.5)
