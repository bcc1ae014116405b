"""A decoder's shapes and first weights: of a new one, and of the words that a trained one gains."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from gla.model.checkpoint import Checkpoint
from gla.model.decoder import AttentionDecoder, DecoderConfig
from gla.model.encoders.base import Encoder
from gla.model.encoders.word_rows import VECTOR_LENGTH
from gla.training.feature_cache import PhotoFeatures
from gla.training.presets import Preset

SCALE_SAMPLE = 256  # photos
# Over PyTorch's first weights, through two layers of which plain SGD is slow to get going.
GAIN = 2.5


@torch.no_grad()
def own_decoder(words: int, hidden: int, encoder: Encoder) -> AttentionDecoder:
    """The proportions of coco-small."""
    width, narrow = encoder.feature_width, 2 * hidden // 3
    decoder = AttentionDecoder(DecoderConfig(words, width, narrow, hidden, hidden // 3, narrow))
    nn.init.normal_(decoder.embed.weight, std=0.3)
    # A class is one column, so these act as embeddings and need an embedding's scale.
    for layer in (decoder.attention_key, decoder.context):
        assert isinstance(layer, nn.Linear)
        nn.init.normal_(layer.weight[:, width - encoder.layout_width :], std=0.4)
    _start_by_remembering(decoder)
    return decoder


@torch.no_grad()
def copying_decoder(
    vectors: Tensor, counts: Tensor, feature_width: int, hidden: int
) -> AttentionDecoder:
    """For `WordRows`, from the words' unit vectors [V, W] and how often each is used [V].

    Its output layer is tied, and it starts with a straight path from a row's two vectors through
    the context and the second cell to the logits, so it favours the words that it is shown.
    """
    words, width = vectors.shape
    decoder = AttentionDecoder(
        DecoderConfig(words, feature_width, width, hidden, hidden // 3, hidden)
    )
    assert isinstance(decoder.context, nn.Linear)
    decoder.embed.weight.copy_(VECTOR_LENGTH * vectors)
    nn.init.normal_(decoder.attention_key.weight, std=0.08)
    decoder.context.weight[:width, : 2 * width] += torch.eye(width).repeat(1, 2)
    nn.init.normal_(decoder.context.weight[:, 2 * width :], std=0.2)
    decoder.lstm2.weight_ih[2 * hidden : 2 * hidden + width, hidden : hidden + width] += (
        torch.eye(width) / 2
    )
    projection = torch.eye(width, hidden) + 0.02 * torch.randn(width, hidden)
    decoder.output.weight.copy_(decoder.embed.weight @ projection)
    decoder.output.bias.copy_(((counts + 10) / counts.sum()).log() / 2)
    _start_by_remembering(decoder)
    return decoder


@torch.no_grad()
def paper_decoder(
    preset: Preset, words: int, hidden: int, photos: PhotoFeatures
) -> AttentionDecoder:
    """One width throughout, as in the paper.

    Weights that read features are scaled by the features' length. The image then starts as loud
    in the gates with Emb as without, and with any encoder, which plain SGD could not make up for.
    """
    rows = photos.features[:SCALE_SAMPLE][photos.mask[:SCALE_SAMPLE]].float()
    unit = 1 / (float(rows.square().sum(1).mean().sqrt()) or 1.0)  # gives outputs of variance 1
    emb = hidden if preset.emb else None
    decoder = AttentionDecoder(
        DecoderConfig(words, rows.shape[1], hidden, hidden, hidden, emb, preset.attends_to)
    )
    nn.init.normal_(decoder.attention_key.weight, std=unit)
    if isinstance(decoder.context, nn.Linear):
        nn.init.normal_(decoder.context.weight, std=unit)
    else:
        # PyTorch's LSTM weights pass on a third of the variance of an input as wide as the cell.
        nn.init.normal_(decoder.lstm2.weight_ih[:, hidden:], std=unit / 3**0.5)
    for lstm in (decoder.lstm1, decoder.lstm2):
        lstm.weight_ih *= GAIN
        lstm.weight_hh *= GAIN
    decoder.output.weight *= GAIN
    _start_by_remembering(decoder)
    return decoder


@torch.no_grad()
def with_words(model: Checkpoint, words: Sequence[str], embedding: Tensor | None) -> Checkpoint:
    """Old words keep their weights. With no `embedding` [N, E], new ones start near their mean."""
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


def _start_by_remembering(decoder: AttentionDecoder) -> None:
    hidden = decoder.config.hidden_width
    for lstm in (decoder.lstm1, decoder.lstm2):
        lstm.bias_ih[hidden : 2 * hidden] += 1
