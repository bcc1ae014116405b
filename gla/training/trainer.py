"""The training loop: seeded, and resumable to the same result after a kill."""

import io
import logging
import pickle
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from tqdm import tqdm

from gla.core.files import key_of, write_atomically
from gla.errors import GlaError
from gla.model.decoder import AttentionDecoder
from gla.training.examples import Batch, Examples
from gla.training.loss import caption_loss
from gla.training.optimisers import OPTIMISERS
from gla.training.presets import Preset

log = logging.getLogger("gla")
SAVE_EVERY_SECONDS = 60.0
LABEL_SMOOTHING = 0.05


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


def fit(
    decoder: AttentionDecoder, examples: Examples, schedule: Schedule, progress: Path, device: str
) -> None:
    """Train `decoder` in place, keeping what a restart needs in the file `progress`."""
    run = run_key(decoder, examples, schedule)
    decoder.to(device)
    method = OPTIMISERS[schedule.optimiser](decoder.parameters())
    optimiser = method.inner
    smoothing = 0 if schedule.preset else LABEL_SMOOTHING
    first_step = _resume(progress, run, decoder, optimiser) if progress.exists() else 0
    torch.manual_seed(schedule.seed)
    order = examples.order(schedule.photo_passes, schedule.layout_passes)
    if not len(order):
        raise GlaError("there is nothing to train on; raise --photo-passes or --layout-passes")
    batches = order.split(schedule.batch_size)

    saved_at, mean_loss = time.monotonic(), None
    steps = tqdm(
        range(first_step, len(batches)),
        "training",
        len(batches),
        initial=first_step,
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
            progress.unlink(missing_ok=True)
            raise GlaError(f"training diverged at step {step}; lower --learning-rate")
        optimiser.zero_grad()
        method.objective(loss, (batch.tokens[:, 1:] >= 0).sum() / len(batch.tokens)).backward()
        torch.nn.utils.clip_grad_norm_(decoder.parameters(), method.largest_gradient)
        optimiser.step()

        mean_loss = loss.item() if mean_loss is None else 0.98 * mean_loss + 0.02 * loss.item()
        steps.set_postfix_str(f"loss {mean_loss:.3f}", refresh=False)
        if time.monotonic() - saved_at >= SAVE_EVERY_SECONDS:
            _save(progress, run, step + 1, decoder, optimiser)
            saved_at = time.monotonic()
    decoder.cpu()


def run_key(decoder: AttentionDecoder, examples: Examples, schedule: Schedule) -> str:
    """Equal for runs that would end with the same weights, given the decoder at their start."""
    # Options at their defaults are left out, so that adding one refuses no saved progress.
    chosen = {k: v for k, v in asdict(schedule).items() if v != getattr(Schedule, k, None)}
    return key_of(chosen, asdict(decoder.config), examples.fingerprint(), _sums(decoder))


def _sums(decoder: AttentionDecoder) -> list[float]:
    """Tells starting points apart; numpy's sum does not depend on the thread count."""
    return [float(weight.detach().numpy().sum()) for weight in decoder.parameters()]


def _save(
    path: Path, run: str, step: int, decoder: AttentionDecoder, optimiser: torch.optim.Optimizer
) -> None:
    state = {"decoder": decoder.state_dict(), "optimiser": optimiser.state_dict()}
    buffer = io.BytesIO()
    torch.save({"run": run, "step": step, **state}, buffer)
    write_atomically(path, buffer.getvalue())


def _resume(
    path: Path, run: str, decoder: AttentionDecoder, optimiser: torch.optim.Optimizer
) -> int:
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as cause:
        raise GlaError(f"{path} is damaged; delete it to start again") from cause
    if saved["run"] != run:
        raise GlaError(
            f"{path} is from a run with other data or options; repeat that command to finish it, "
            "or delete the file to start again"
        )
    decoder.load_state_dict(saved["decoder"])
    optimiser.load_state_dict(saved["optimiser"])
    log.info("resuming at step %d from %s", saved["step"], path)
    return int(saved["step"])
