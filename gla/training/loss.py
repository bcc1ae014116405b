"""The decoder's teacher-forced loss, arranged so that no work is spent on padding."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gla.model.decoder import AttentionDecoder, lstm_update
from gla.training.caption_tokens import PADDING, Batch
from gla.training.presets import Preset
from gla.training.tied_output import TiedOutput


def caption_loss(
    decoder: AttentionDecoder,
    batch: Batch,
    dropout: float,
    label_smoothing: float,
    preset: Preset | None = None,
    weights: Tensor | None = None,
) -> Tensor:
    """Mean cross-entropy a token, each times its caption's one of `weights` [B].

    A preset says where dropout goes. With none, it follows both LSTM layers, and the context at
    half the rate.

    Tokens are laid out step by step. Captions are sorted longest first, so those still running at a
    step are the first rows, and whatever is not recurrent is one product over all steps.
    """
    lengths, order = (batch.tokens != PADDING).sum(1).sort(descending=True, stable=True)
    batch = Batch(batch.features[order], batch.mask[order], batch.tokens[order, : lengths[0]])
    hidden, lstm1, lstm2 = decoder.config.hidden_width, decoder.lstm1, decoder.lstm2
    after1, after2 = (dropout * (not preset or layer in preset.dropout_after) for layer in (1, 2))
    running = (batch.tokens[:, 1:] != PADDING).T  # [T, B]
    counts = running.sum(1).tolist()
    inputs, targets = batch.tokens[:, :-1].T[running], batch.tokens[:, 1:].T[running]
    zeros = batch.features.new_zeros(len(batch.tokens), hidden)

    # A batch repeats few words many times.
    words, occurrences = inputs.unique(return_inverse=True)
    from_words = functional.linear(
        decoder.embed(words), lstm1.weight_ih, lstm1.bias_ih + lstm1.bias_hh
    )
    h, c, outputs = zeros, zeros, []
    for gates in functional.embedding(occurrences, from_words).split(counts):
        h, c = lstm_update(gates.addmm(h[: len(gates)], lstm1.weight_hh.T), c[: len(gates)])
        outputs.append(h)

    word_weight, context_weight = decoder.lstm2_input_weight().tensor_split([hidden], dim=1)
    from_layer1 = functional.linear(
        functional.dropout(torch.cat(outputs), after1), word_weight, lstm2.bias_ih + lstm2.bias_hh
    )
    visible = decoder.visible_rows(batch.mask)
    rows = batch.features[visible]
    visible = visible[:, visible.any(0)]
    keys = _scatter(decoder.attention_key(rows), visible)
    # With no Emb, a caption's few wide rows are cheaper to turn into gates than its many contexts.
    values_are_gates = not decoder.config.context_width
    if values_are_gates:
        values = _scatter(rows @ context_weight.T, visible)
        recurrent_weight = lstm2.weight_hh
    else:
        values = _scatter(decoder.context(rows), visible)
        recurrent_weight = torch.cat([context_weight, lstm2.weight_hh], dim=1)
    if not preset:
        values = values * functional.dropout(torch.ones_like(values[:, :1]), dropout / 2)

    h, c, outputs = zeros, zeros, []
    for gates in from_layer1.split(counts):
        if (count := len(gates)) < len(h):
            h, c, keys, values, visible = (part[:count] for part in (h, c, keys, values, visible))
        relevance = decoder.attention_score(torch.tanh(decoder.attention_query(h)[:, None] + keys))
        attention = relevance.masked_fill(~visible[..., None], -torch.inf).softmax(1)  # [b, F, 1]
        context = attention.mT.bmm(values)[:, 0]
        if values_are_gates:
            gates = (gates + context).addmm(h, recurrent_weight.T)
        else:
            gates = gates.addmm(torch.cat([context, h], dim=1), recurrent_weight.T)
        h, c = lstm_update(gates, c)
        outputs.append(h)

    states = functional.dropout(torch.cat(outputs), after2)
    output: nn.Module = decoder.output
    if isinstance(output, TiedOutput):
        losses = output.losses(states, targets)
    else:
        losses = functional.cross_entropy(
            output(states), targets, reduction="none", label_smoothing=label_smoothing
        )
    if weights is not None:
        losses = losses * weights[order].expand_as(running)[running]
    return losses.mean()


def _scatter(rows: Tensor, visible: Tensor) -> Tensor:
    return rows.new_zeros(*visible.shape, rows.shape[-1]).index_put((visible,), rows)
