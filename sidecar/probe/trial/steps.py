"""Find the program's steps: those of an optimiser, the tokens of `generate`, or else the calls of a model."""

from __future__ import annotations

import sys
from typing import Any, Callable

from . import sites
from .clock import Clock
from .imports import Imports
from .loaders import Loaders
from .results import Results
from .wrapping import Call, wrap

TRAINING = "training"
TOKENS = "tokens"
FOUND_AFTER = 3  # By this step, each model of the loop has been called.


class Steps:
    def __init__(
        self, torch: Any, folder: str, *, trains: bool, on_found: Callable[[], None], on_enough: Callable[[], None]
    ) -> None:
        self._torch = torch
        self._on_found = on_found
        self._on_enough = on_enough
        self._awaits_training = trains  # A validation that comes first is then not the loop to time.
        self._loaders = Loaders(torch, folder)
        self._results = Results(torch)
        self._clocks: dict[str, Clock] = {}
        self._optimizer: object = None  # Where there are several, a step is from one update by this one to its next.
        self._is_hooked = False
        self._has_gradients = False
        self._has_own_graph = False
        self._models = 0

    def start(self, imports: Imports) -> None:
        wrap(self._torch.optim.Optimizer, "__init__", self._new_optimizer)
        wrap(self._torch.Tensor, "backward", self._backward)
        imports.after(
            "transformers.generation.logits_process",
            lambda module: wrap(module.LogitsProcessorList, "__call__", self._token),
        )

    def around(self, model: Any, call: Call) -> Call:
        if sites.current_framework() == "generate":
            return call
        self._models += 1
        loop = f"model {self._models}"
        what = f"a call of {type(model).__name__}"

        def timed(*arguments: Any, **named: Any) -> Any:
            output = call(*arguments, **named)
            if TRAINING not in self._clocks and not self._is_capturing():
                self._results.output(loop, output)
                self._tick(loop, what)
            return output

        return timed

    def reading(self, started: float) -> dict[str, object]:
        loop = self._loop()
        if loop is None or self._has_own_graph:
            return {}
        return {
            "loop": self._clocks[loop].reading(started),
            "trains": loop == TRAINING or self._has_gradients,
            "results": self._results.reading(loop),
            "loaders": self._loaders.reading(),
        }

    def _loop(self) -> str | None:
        if TRAINING in self._clocks:
            return TRAINING
        return max(self._clocks, key=lambda loop: self._clocks[loop].count, default=None)

    def _tick(self, loop: str, what: str) -> None:
        if loop not in self._clocks:
            self._clocks[loop] = Clock(self._torch, what)
        clock = self._clocks[loop]
        clock.tick(self._loaders.batches)
        if loop != TRAINING and self._awaits_training:
            return
        if clock.count == FOUND_AFTER:
            self._on_found()
        if clock.has_enough(self._loaders.prefetched) and loop == self._loop():
            self._on_enough()

    def _is_capturing(self) -> bool:
        """The steps of a program that captures its own CUDA graph are replays, which pass us by."""
        cuda = self._torch.cuda
        is_capturing = bool(cuda.is_initialized() and cuda.is_current_stream_capturing())
        self._has_own_graph |= is_capturing
        return is_capturing

    def _new_optimizer(self, original: Call, *arguments: Any, **named: Any) -> None:
        self._awaits_training = True
        if not self._is_hooked:
            self._is_hooked = True
            hooks = sys.modules["torch.optim.optimizer"]
            hooks.register_optimizer_step_pre_hook(self._torch.compiler.disable(self._updating))
            hooks.register_optimizer_step_post_hook(self._torch.compiler.disable(self._updated))
        original(*arguments, **named)

    def _updating(self, optimizer: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> object:
        """With a closure, as Lightning gives, there is no gradient until that has run. So give the step another."""
        if self._optimizer is None:
            self._optimizer = optimizer
        if optimizer is not self._optimizer or not self._results.wants_updates or self._is_capturing():
            return None
        given = arguments[1:]  # The first is the optimiser.
        closure = given[0] if given else named.get("closure")
        if not callable(closure):
            self._results.gradient(optimizer)
            return None

        def noting(*passed: Any, **options: Any) -> Any:
            loss = closure(*passed, **options)
            self._results.gradient(optimizer)
            return loss

        if given:
            return (optimizer, noting, *given[1:]), named
        return arguments, {**named, "closure": noting}

    def _updated(self, optimizer: Any, *_: object) -> None:
        if optimizer is self._optimizer and not self._is_capturing():
            self._results.update(optimizer)
            self._tick(TRAINING, f"an update by {type(optimizer).__name__}")

    def _backward(self, original: Call, loss: Any, *arguments: Any, **named: Any) -> Any:
        if not self._torch.compiler.is_compiling() and not self._is_capturing():
            self._has_gradients = True
            self._results.loss(loss)
        return original(loss, *arguments, **named)

    def _token(self, original: Call, processors: Any, tokens: Any, scores: Any, **named: Any) -> Any:
        if TRAINING not in self._clocks:
            self._results.output(TOKENS, scores)
            self._results.token(tokens)
            self._tick(TOKENS, "a token of generate")
        return original(processors, tokens, scores, **named)
