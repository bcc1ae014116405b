"""The training loop: seeded, and resumable to the same result after a kill."""

import copy
import logging
import math
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from gla.core.files import key_of
from gla.errors import GlaError
from gla.model.decoder import AttentionDecoder
from gla.training.caption_tokens import Batch, Examples
from gla.training.held_out import HeldOut
from gla.training.loss import caption_loss
from gla.training.optimisers import OPTIMISERS
from gla.training.presets import Preset
from gla.training.progress import SAVE_EVERY_SECONDS, resume, save_progress
from gla.training.tied_output import staying_tied

log = logging.getLogger("gla")
LABEL_SMOOTHING = 0.05
# New words have all to learn, at a rate that must spare what the model knows.
NEW_WORD_BOOST = 50.0


@dataclass(frozen=True)
class Schedule:
    photo_passes: float
    layout_passes: float
    batch_size: int
    learning_rate: float
    dropout: float
    seed: int
    optimiser: str = "adamw"
    preset: Preset | None = None  # its dropout, and none of the regularisers that the paper lacks
    text_passes: float = 0.0
    first_new_word: int | None = None  # None if the whole model is new


@dataclass
class Progress:
    step: int = 0
    best_loss: float = math.inf  # on the held-out photos, after
    best_pass: int = 0  # this pass, which left
    best_weights: dict[str, Tensor] = field(default_factory=dict)  # these


def fit(
    decoder: AttentionDecoder,
    examples: Examples,
    schedule: Schedule,
    progress_file: Path,
    device: str,
    held_out: HeldOut | None = None,
) -> None:
    """Train `decoder` in place. With `held_out`, it ends with the weights of its best pass."""
    run = run_key(decoder, examples, schedule)
    torch.manual_seed(schedule.seed)
    order = examples.order(schedule.photo_passes, schedule.layout_passes, schedule.text_passes)
    if not len(order):
        raise GlaError(
            "there is nothing to train on; raise --photo-passes or another count of passes"
        )
    with staying_tied(decoder):
        decoder.to(device)
        batches = order.split(schedule.batch_size)
        _take_steps(decoder, examples, batches, schedule, (progress_file, run), device, held_out)
        decoder.cpu()


def _take_steps(
    decoder: AttentionDecoder,
    examples: Examples,
    batches: list[Tensor],
    schedule: Schedule,
    saved_as: tuple[Path, str],
    device: str,
    held_out: HeldOut | None,
) -> None:
    method = OPTIMISERS[schedule.optimiser](decoder.parameters())
    optimiser = method.inner
    smoothing = 0 if schedule.preset else LABEL_SMOOTHING
    parts: dict[str, Any] = {"decoder": decoder, "optimiser": optimiser}
    progress = Progress(**resume(*saved_as, parts))
    passes = max(math.ceil(schedule.photo_passes), 1)
    pass_ended_by = {math.ceil(len(batches) * n / passes): n for n in range(1, passes + 1)}
    if held_out and not progress.step:
        log.info("before training: held-out loss %.3f", held_out.loss(decoder, device))

    saved_at, mean_loss = time.monotonic(), None
    steps = tqdm(
        range(progress.step, len(batches)),
        "training",
        len(batches),
        initial=progress.step,
        unit="step",
        mininterval=2,
    )
    for step in steps:
        # Seeding every step makes a resumed run equal an unbroken one.
        torch.manual_seed(int(key_of(schedule.seed, step), 16))
        share = method.rate_share((step + 0.5) / len(batches))
        optimiser.param_groups[0]["lr"] = schedule.learning_rate * share

        batch = Batch(*(part.to(device) for part in examples.batch(batches[step])))
        loss = caption_loss(decoder, batch, schedule.dropout, smoothing, schedule.preset)
        if not loss.isfinite():
            saved_as[0].unlink(missing_ok=True)
            raise GlaError(f"training diverged at step {step}; lower --learning-rate")
        optimiser.zero_grad()
        method.objective(loss, (batch.tokens[:, 1:] >= 0).sum() / len(batch.tokens)).backward()
        torch.nn.utils.clip_grad_norm_(decoder.parameters(), method.largest_gradient)
        _step_boosting_new_words(optimiser, decoder, schedule.first_new_word)
        progress.step = step + 1

        mean_loss = loss.item() if mean_loss is None else 0.98 * mean_loss + 0.02 * loss.item()
        steps.set_postfix_str(f"loss {mean_loss:.3f}", refresh=False)
        if held_out and (ended := pass_ended_by.get(progress.step)):
            steps.clear()
            log.info("pass %d: held-out loss %.3f", ended, found := held_out.loss(decoder, device))
            if found < progress.best_loss:
                progress = Progress(step + 1, found, ended, copy.deepcopy(decoder.state_dict()))
        if time.monotonic() - saved_at >= SAVE_EVERY_SECONDS:
            save_progress(*saved_as, parts, vars(progress))
            saved_at = time.monotonic()
    if progress.best_weights:
        log.info("keeping pass %d, whose held-out loss is the lowest", progress.best_pass)
        decoder.load_state_dict(progress.best_weights)


@torch.no_grad()
def _step_boosting_new_words(
    optimiser: torch.optim.Optimizer, decoder: AttentionDecoder, first_new_word: int | None
) -> None:
    """An optimiser has one rate for a whole tensor, so the new rows' step is then stretched."""
    weights = dict(decoder.named_parameters())
    names = weights.keys() & {"embed.weight", "output.weight", "output.bias"}
    rows = [weights[name][first_new_word:] for name in names if first_new_word is not None]
    before = [part.clone() for part in rows]
    optimiser.step()
    for part, old in zip(rows, before, strict=True):
        part.add_(part - old, alpha=NEW_WORD_BOOST - 1)


def chosen_options(schedule: Schedule) -> dict[str, Any]:
    """Options at their defaults are left out, so that adding one refuses no saved progress."""
    return {k: v for k, v in asdict(schedule).items() if v != getattr(Schedule, k, None)}


def run_key(decoder: AttentionDecoder, examples: Examples, schedule: Schedule) -> str:
    """Equal for runs that would end with the same weights, given the decoder at their start."""
    config = asdict(decoder.config)
    return key_of(chosen_options(schedule), config, examples.fingerprint(), _sums(decoder))


def _sums(decoder: AttentionDecoder) -> list[float]:
    """Tells starting points apart; numpy's sum does not depend on the thread count."""
    return [float(weight.detach().numpy().sum()) for weight in decoder.parameters()]
