"""The loop that fits the RPN and then the box predictor: seeded, and resumable."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from tqdm import tqdm

from gla.core.files import key_of
from gla.errors import GlaError
from gla.training.optimisers import AdamW
from gla.training.progress import SAVE_EVERY_SECONDS, Parts, resume, save_progress


@dataclass(frozen=True)
class DetectorSchedule:
    passes: float  # over the photos, for each of the two parts
    batch_size: int  # photos
    learning_rate: float
    seed: int


class Steps:
    """Counts on from one part to the next, so that one progress file serves both."""

    def __init__(
        self, layers: nn.Module, photos: int, schedule: DetectorSchedule, file: Path, run: str
    ) -> None:
        self._schedule, self._file, self._run = schedule, file, run
        # It leaves alone the weights that have no gradient, which are those of the other part.
        self._method = AdamW(layers.parameters())
        self._parts: Parts = {"layers": layers, "optimiser": self._method.inner}
        self._done, self._first = resume(file, run, self._parts).get("step", 0), 0
        torch.manual_seed(schedule.seed)
        passes = [torch.randperm(photos) for _ in range(math.ceil(schedule.passes))]
        order = torch.cat(passes)[: math.ceil(schedule.passes * photos)]
        self._batches = order.split(schedule.batch_size)

    def fit(self, name: str, loss_of: Callable[[list[int]], Tensor]) -> None:
        """Takes those of the next part's steps that an earlier run did not."""
        count, optimiser = len(self._batches), self._method.inner
        first, self._first = self._first, self._first + count
        if (start := self._done - first) >= count:
            return
        saved_at, mean_loss = time.monotonic(), None
        steps = tqdm(range(start, count), name, count, initial=start, unit="step", mininterval=2)
        for step in steps:
            torch.manual_seed(int(key_of(self._schedule.seed, first + step), 16))
            share = self._method.rate_share((step + 0.5) / count)
            optimiser.param_groups[0]["lr"] = self._schedule.learning_rate * share
            loss = loss_of(self._batches[step].tolist())
            if not loss.isfinite():
                self._file.unlink(missing_ok=True)
                raise GlaError(f"the {name} diverged at step {step}; lower --learning-rate")
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            self._done += 1

            mean_loss = loss.item() if mean_loss is None else 0.98 * mean_loss + 0.02 * loss.item()
            steps.set_postfix_str(f"loss {mean_loss:.3f}", refresh=False)
            if step == count - 1 or time.monotonic() - saved_at >= SAVE_EVERY_SECONDS:
                save_progress(self._file, self._run, self._parts, {"step": self._done})
                saved_at = time.monotonic()
