"""Adding words to a trained model, whose old rows keep their weights."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from gla.datasets import CaptionedImage
from gla.model.checkpoint import Checkpoint
from gla.model.decoder import AttentionDecoder


def unknown_words(images: Sequence[CaptionedImage], known: Sequence[str], most: int) -> list[str]:
    """The commonest first."""
    counts = Counter(word for image in images for caption in image.captions for word in caption)
    return sorted(counts.keys() - set(known), key=lambda word: (-counts[word], word))[:most]


@torch.no_grad()
def with_words(model: Checkpoint, words: Sequence[str], embedding: Tensor | None) -> Checkpoint:
    """`embedding` [len(words), E] is theirs; None starts them near the mean word."""
    if not words:
        return model
    old, projection = model.decoder.state_dict(), model.decoder.output_projection()
    known = old["embed.weight"]
    if embedding is None:
        embedding = known.mean(0) + known.std(0) * torch.randn(len(words), known.shape[1])
    mean_output = old["output.weight"].mean(0).expand(len(words), -1)
    added = {
        "embed.weight": embedding,
        "output.weight": mean_output if projection is None else embedding @ projection,
        "output.bias": old["output.bias"].median().expand(len(words)),
    }
    decoder = AttentionDecoder(replace(model.decoder.config, words=len(known) + len(words)))
    decoder.load_state_dict(
        old | {name: torch.cat([old[name], new]) for name, new in added.items()}
    )
    vocabulary = replace(model.vocabulary, words=(*model.vocabulary.words, *words))
    return replace(model, decoder=decoder.eval(), vocabulary=vocabulary)
