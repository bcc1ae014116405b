"""The one training loop: seeded, and resumable to the same result after a kill."""

import logging
import math
import pickle
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from tqdm import tqdm

from gla.core.files import key_of
from gla.core.outputs import replacing
from gla.errors import GlaError
from gla.training.presets import Preset

log = logging.getLogger("gla")
SAVE_EVERY_SECONDS = 60.0
WARM_UP, SGD_HALVINGS = 0.04, (0.6, 0.7, 0.8, 0.9)  # fractions of the run


class Optimiser(NamedTuple):
    make: Callable[..., torch.optim.Optimizer]
    rate_factor: Callable[[float], float]  # from the fraction of the run that is done
    largest_gradient: float


OPTIMISERS = {
    "adamw": Optimiser(
        partial(torch.optim.AdamW, betas=(0.9, 0.98), weight_decay=0.05, fused=True),
        lambda done: min(done / WARM_UP, (1 - done) / (1 - WARM_UP)),
        largest_gradient=1.0,
    ),
    # The paper's, which says neither where the rate steps down nor whether gradients are clipped.
    "sgd": Optimiser(
        partial(torch.optim.SGD, momentum=0.9, fused=True),
        lambda done: 0.5 ** sum(done >= step for step in SGD_HALVINGS),
        largest_gradient=10.0,
    ),
}


@dataclass(frozen=True, kw_only=True)
class Schedule:
    photo_passes: float
    batch_size: int  # captions, or a detector's photos; 0 suits it to the amount of data
    learning_rate: float
    seed: int = 0
    optimiser: str = "adamw"
    # The rest are for decoders.
    layout_passes: float = 0.0
    text_passes: float = 0.0
    dropout: float = 0.0
    preset: Preset | None = None  # its dropout, and none of the regularisers that the paper lacks
    self_critical: bool = False

    def photo_batches(self, photos: int) -> Sequence[Tensor]:
        """A whole run's, for a detector."""
        torch.manual_seed(self.seed)
        passes = [torch.randperm(photos) for _ in range(math.ceil(self.photo_passes))]
        order = torch.cat(passes)[: math.ceil(self.photo_passes * photos)]
        return list(order.split(self.batch_size))


class Loop:
    """Steps count on from one `fit` to the next, so that one progress file serves every stage."""

    def __init__(self, weights: nn.Module, schedule: Schedule, progress: Path, run: str) -> None:
        """`run` is a key of all that decides the result."""
        self._weights, self.schedule, self._progress, self._run = weights, schedule, progress, run
        # Optimisers leave alone the weights that have no gradient, such as another stage's.
        self.optimiser = OPTIMISERS[schedule.optimiser].make(weights.parameters())
        self.notes: dict[str, Any] = {}  # the caller's, saved with the progress
        self.done = self._first = 0
        if progress.exists():
            self._resume()

    def fit(
        self,
        name: str,
        batches: Sequence[Tensor],
        loss_of: Callable[[Tensor], Tensor],
        after_step: Callable[[int], None] = lambda done: None,
    ) -> None:
        """Takes those of this stage's steps that an earlier run did not."""
        count, method = len(batches), OPTIMISERS[self.schedule.optimiser]
        first, self._first = self._first, self._first + count
        if (start := self.done - first) >= count:
            return
        saved_at, mean_loss = time.monotonic(), None
        steps = tqdm(range(start, count), name, count, initial=start, unit="step", mininterval=2)
        for step in steps:
            # Seeding every step makes a resumed run equal an unbroken one.
            torch.manual_seed(int(key_of(self.schedule.seed, self.done), 16))
            factor = method.rate_factor((step + 0.5) / count)
            self.optimiser.param_groups[0]["lr"] = self.schedule.learning_rate * factor
            loss = loss_of(batches[step])
            if not loss.isfinite():
                self._progress.unlink(missing_ok=True)
                raise GlaError(f"the {name} diverged at step {step}; lower --learning-rate")
            self.optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(self._weights.parameters(), method.largest_gradient)
            self.optimiser.step()
            self.done += 1

            mean_loss = loss.item() if mean_loss is None else 0.98 * mean_loss + 0.02 * loss.item()
            steps.set_postfix_str(f"loss {mean_loss:.3f}", refresh=False)
            after_step(step + 1)
            if step == count - 1 or time.monotonic() - saved_at >= SAVE_EVERY_SECONDS:
                self._save()
                saved_at = time.monotonic()

    def _save(self) -> None:
        saved = {"weights": self._weights.state_dict(), "optimiser": self.optimiser.state_dict()}
        self._progress.parent.mkdir(parents=True, exist_ok=True)
        with replacing(self._progress) as file:
            torch.save(saved | {"run": self._run, "step": self.done, "notes": self.notes}, file)

    def _resume(self) -> None:
        path = self._progress
        try:
            saved = torch.load(path, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as cause:
            raise GlaError(f"{path} cannot be read; move it away to start again") from cause
        if not isinstance(saved, dict) or saved.get("run") != self._run:
            raise GlaError(
                f"{path} is from a run with other data or options; repeat that command to finish "
                "it, or move the file away to start again"
            )
        self._weights.load_state_dict(saved["weights"])
        self.optimiser.load_state_dict(saved["optimiser"])
        self.done, self.notes = saved["step"], saved["notes"]
        log.info("resuming at step %d from %s", self.done, path)


def choose_device(device: str) -> str:
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    if device != "cpu" and int(device.partition(":")[2] or 0) >= torch.cuda.device_count():
        raise GlaError(
            f"PyTorch sees {torch.cuda.device_count()} GPUs, so no {device}; use --device cpu"
        )
    return device
