"""Training a decoder: what the loop is given at each step, and which pass is kept."""

import copy
import logging
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from gla.core.files import key_of
from gla.errors import GlaError
from gla.model.checkpoint import Checkpoint
from gla.model.decoder import AttentionDecoder
from gla.training.caption_tokens import PADDING, EndToEndExamples, Examples
from gla.training.held_out import HeldOut
from gla.training.loop import Loop, Schedule
from gla.training.loss import caption_loss
from gla.training.self_critical import SelfCritical
from gla.training.tied_output import staying_tied

log = logging.getLogger("gla")
LABEL_SMOOTHING = 0.05
# New words have all to learn, at a rate that must spare what the model knows.
NEW_WORD_BOOST = 50.0
# Adam's steps add up over a feature's columns. With VGG16's 4096, that saturates the second LSTM.
WIDEST_AT_FULL_RATE = 768


@dataclass(frozen=True, kw_only=True)
class Lessons:
    examples: Examples
    held_out: HeldOut | None = None  # with it, training ends with the weights of its best pass
    rehearsal: Examples | None = None  # each step also takes as many of these
    last_pass: EndToEndExamples | None = None  # the same captions
    first_new_word: int | None = None  # None if the whole model is new


def fit(
    model: Checkpoint, lessons: Lessons, schedule: Schedule, progress: Path, device: str
) -> None:
    """Trains the model's decoder in place."""
    decoder, examples = model.decoder, lessons.examples
    kinds = zip(examples.captions.captions_a_kind, ("photos", "layouts", "text"), strict=False)
    amounts = ", ".join(f"{count} captions of {kind}" for count, kind in kinds if count)
    name = schedule.preset.name if schedule.preset else "the decoder"
    log.info("training %s on %s: %s, %d words", name, device, amounts, len(model.vocabulary))
    run = run_key(decoder, examples, schedule)
    torch.manual_seed(schedule.seed)
    order = examples.order(schedule.photo_passes, schedule.layout_passes, schedule.text_passes)
    if not len(order):
        raise GlaError("there is nothing to train on; raise --photo-passes or the other passes")
    batches = order.split(schedule.batch_size)
    with staying_tied(decoder):
        weights = nn.ModuleList([decoder, last.trained]) if (last := lessons.last_pass) else decoder
        loop = Loop(weights.to(device), schedule, progress, run)
        if schedule.self_critical:  # it trades likelihood for reward, so no pass is the best
            loop.fit("decoder", batches, SelfCritical(model, examples, device).loss)
        else:
            _fit_likelihood(decoder, loop, batches, lessons, device)
        decoder.cpu()


def _fit_likelihood(
    decoder: AttentionDecoder, loop: Loop, batches: list[Tensor], lessons: Lessons, device: str
) -> None:
    schedule, held_out, best = loop.schedule, lessons.held_out, loop.notes
    smoothing = 0 if schedule.preset else LABEL_SMOOTHING
    passes = max(math.ceil(schedule.photo_passes), 1)
    pass_ended_by = {math.ceil(len(batches) * n / passes): n for n in range(1, passes + 1)}

    def loss_on(examples: Examples, captions: Tensor) -> Tensor:
        batch = examples.draw(captions).to(device)
        loss = caption_loss(decoder, batch, schedule.dropout, smoothing, schedule.preset)
        if schedule.optimiser == "sgd":  # the paper sums a caption's loss (Eq. 6)
            return loss * ((batch.tokens[:, 1:] != PADDING).sum() / len(captions))
        return loss

    def loss_of(captions: Tensor) -> Tensor:
        is_last_pass = loop.done >= len(batches) * (passes - 1) / passes
        loss = loss_on((is_last_pass and lessons.last_pass) or lessons.examples, captions)
        if old := lessons.rehearsal:
            return loss + loss_on(old, torch.randint(len(old.captions.tokens), captions.shape))
        return loss

    def judge_pass(steps: int) -> None:
        if held_out and (ended := pass_ended_by.get(steps)):
            loss = held_out.loss(decoder, device)
            with tqdm.external_write_mode():
                log.info("pass %d: held-out loss %.3f", ended, loss)
            if loss < best.get("loss", math.inf):
                best.update(loss=loss, number=ended, weights=copy.deepcopy(decoder.state_dict()))

    if held_out and not loop.done:
        log.info("before training: held-out loss %.3f", held_out.loss(decoder, device))
    weights, config = decoder.state_dict(), decoder.config
    if (first := lessons.first_new_word) is not None:
        names = "embed.weight", "output.weight", "output.bias"
        _scale_steps(loop, [weights[n][first:] for n in names if n in weights], NEW_WORD_BOOST)
    factor = WIDEST_AT_FULL_RATE / config.feature_width
    if schedule.preset and schedule.optimiser == "adamw" and factor < 1:
        context = weights.get(
            "context.weight", weights["lstm2.weight_ih"][:, config.hidden_width :]
        )
        _scale_steps(loop, [weights["attention_key.weight"], context], factor)
    loop.fit("decoder", batches, loss_of, judge_pass)
    if best:
        log.info("keeping pass %d, whose held-out loss is the lowest", best["number"])
        decoder.load_state_dict(best["weights"])


def _scale_steps(loop: Loop, parts: list[Tensor], factor: float) -> None:
    """An optimiser has one rate for a whole tensor, so a part's step is scaled after it."""
    before = [part.clone() for part in parts]

    def scale(*_: object) -> None:
        for part, old in zip(parts, before, strict=True):
            old.copy_(part.add_(part - old, alpha=factor - 1))

    loop.optimiser.register_step_post_hook(scale)


def chosen_options(schedule: Schedule) -> dict[str, Any]:
    """Options at their defaults are left out, so that adding one refuses no saved progress."""
    return {k: v for k, v in asdict(schedule).items() if v != getattr(Schedule, k, None)}


def run_key(decoder: AttentionDecoder, examples: Examples, schedule: Schedule) -> str:
    """Equal for runs that would end with the same weights, given the decoder at their start."""
    # numpy's sum does not depend on the thread count.
    sums = [float(weight.detach().numpy().sum()) for weight in decoder.parameters()]
    return key_of(chosen_options(schedule), asdict(decoder.config), examples.fingerprint(), sums)
