"""Self-critical training (Rennie et al. 2017): the decoder learns from its own better captions."""

import torch
from torch import Tensor
from torch.nn import functional

from gla.model.checkpoint import Checkpoint
from gla.training.caption_tokens import PADDING, Batch, CaptionTokens, Examples
from gla.training.loss import caption_loss

SAMPLES = 5  # captions an image, each judged against the mean of all
MOST_STEPS = 18
# Samples stay near what beam search would write.
TOP_WORDS, TEMPERATURE = 16, 0.8
ADVANTAGE_FLOOR = 0.3  # added to an image's spread of rewards, by which they are divided
SPECIAL_TOKEN_COST = 1.0
LONGEST_GRAM, LENGTH_SIGMA = 4, 6.0
_HASH_FACTOR = 1_000_003


class SelfCritical:
    """The reward is CIDEr-D, less what the examples charge for each word."""

    def __init__(self, model: Checkpoint, examples: Examples, device: str) -> None:
        self._model, self._examples, self._device = model, examples, device
        self._cider = Cider(examples.captions)

    def loss(self, captions: Tensor) -> Tensor:
        features, mask, costs = self._examples.graded(captions)
        features, mask = features.to(self._device), mask.to(self._device)
        tokens = self._sample(features, mask).cpu()  # [B, S, 1+T]
        rewards = self._cider.scores(tokens, self._examples.captions.image[captions])
        if costs is not None:
            charged = costs.gather(1, tokens.clamp(min=0).flatten(1)).view_as(tokens)
            rewards -= (charged * (tokens != PADDING)).sum(-1)
        # These are sampled and charged for. Banned, they would soak up probability unnoticed.
        vocabulary = self._model.vocabulary
        special = torch.tensor([vocabulary.start, *vocabulary.banned])
        rewards -= SPECIAL_TOKEN_COST * torch.isin(tokens[..., 1:], special).sum(-1)
        spread, mean = torch.std_mean(rewards, dim=1, keepdim=True)
        advantages = ((rewards - mean) / (spread + ADVANTAGE_FLOOR)).flatten().to(self._device)
        rows = (part.repeat_interleave(SAMPLES, dim=0) for part in (features, mask))
        batch = Batch(*rows, tokens.flatten(0, 1).to(self._device))  # type: ignore[call-arg]
        return caption_loss(self._model.decoder, batch, 0, 0, weights=advantages)

    @torch.no_grad()
    def _sample(self, features: Tensor, mask: Tensor) -> Tensor:
        decoder, vocabulary = self._model.decoder, self._model.vocabulary
        memory = decoder.prepare(features, mask)
        state = decoder.initial_state(memory, SAMPLES)
        words = torch.full((len(mask), SAMPLES), vocabulary.start, device=mask.device)
        tokens, ended = [words], torch.zeros_like(words, dtype=torch.bool)
        while len(tokens) <= MOST_STEPS and not ended.all():
            scores, _, state = decoder.step(words, state, memory)
            best, choices = scores.topk(min(TOP_WORDS, scores.shape[-1]))
            chosen = (best / TEMPERATURE).softmax(-1).flatten(0, 1).multinomial(1)
            words = choices.gather(-1, chosen.view(*words.shape, 1))[..., 0]
            tokens.append(words.masked_fill(ended, PADDING))
            ended |= words == vocabulary.end
        return torch.stack(tokens, dim=-1)


class Cider:
    """CIDEr-D (Vedantam et al. 2015) on tokens, against each image's own captions.

    The end token counts as a word, or captions would learn to stop at "with a".
    """

    def __init__(self, captions: CaptionTokens) -> None:
        self._captions = captions
        self._known: list[tuple[Tensor, Tensor]] = []  # sorted n-grams, and their images' counts
        for grams, present in _grams(captions.tokens):
            known, numbers = grams[present].unique(return_inverse=True)
            images = captions.image[:, None].expand_as(grams)[present]
            held = (images * len(known) + numbers).unique() % max(len(known), 1)
            self._known.append((known, held.bincount(minlength=len(known))))

    def scores(self, tokens: Tensor, images: Tensor) -> Tensor:
        """[B, S] for S captions [B, S, 1+T] of each of `images` [B]."""
        siblings, exists = self._captions.siblings(images)
        references = self._captions.tokens[siblings]  # [B, R, 1+U]
        total = torch.zeros(*tokens.shape[:2], references.shape[1])  # [B, S, R]
        for size, (own, theirs) in enumerate(zip(_grams(tokens), _grams(references), strict=True)):
            weights, counts, norm = self._weighted(size, *own)
            *_, their_norm = self._weighted(size, *theirs)
            is_equal = own[0][:, :, None, :, None] == theirs[0][:, None, :, None]
            their_counts = (is_equal & theirs[1][:, None, :, None]).sum(-1)  # [B, S, R, T]
            clipped = their_counts.minimum(counts[:, :, None]) * their_counts / counts[:, :, None]
            products = (clipped * weights[:, :, None].square()).sum(-1)
            total += products / (norm[:, :, None] * their_norm[:, None] + 1e-9)
        gaps = (tokens != PADDING).sum(-1)[..., None] - (references != PADDING).sum(-1)[:, None]
        total *= (-gaps.square() / (2 * LENGTH_SIGMA**2)).exp() * exists[:, None]
        return 10 / LONGEST_GRAM * total.sum(-1) / exists.sum(-1, keepdim=True)

    def _weighted(self, size: int, grams: Tensor, present: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each n-gram's inverse document frequency and its count, and the caption's norm."""
        known, holders = (functional.pad(part, (0, 1)) for part in self._known[size])
        places = torch.searchsorted(known[:-1], grams.contiguous())
        frequency = (holders[places] * (known[places] == grams)).clamp(min=1)
        weights = (len(self._captions.first_caption) / frequency).log() * present
        counts = ((grams[..., None] == grams[..., None, :]) & present[..., None, :]).sum(-1)
        return weights, counts.clamp(min=1), (weights.square() * counts).sum(-1).sqrt()


def _grams(tokens: Tensor) -> list[tuple[Tensor, Tensor]]:
    """For each size, a hash of the n-gram that starts at each word, and whether there is one."""
    words = functional.pad(tokens[..., 1:], (0, LONGEST_GRAM), value=PADDING)
    grams, result = torch.zeros_like(tokens[..., 1:]), []
    for size in range(LONGEST_GRAM):
        last = words[..., size : size + grams.shape[-1]]
        grams = grams * _HASH_FACTOR + last
        result.append((grams, last != PADDING))
    return result
