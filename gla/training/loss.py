"""The decoder's teacher-forced loss, arranged so that no work is spent on padding."""

import torch
from torch import Tensor
from torch.nn import functional

from gla.model.decoder import AttentionDecoder, lstm_update
from gla.training.examples import Batch


def caption_loss(
    decoder: AttentionDecoder, batch: Batch, dropout: float, label_smoothing: float
) -> Tensor:
    """Mean cross-entropy a token, with dropout after each LSTM layer (the paper's TwoDrop).

    Tokens are laid out step by step. Captions come longest first, so those still running at a
    step are the first rows, and whatever is not recurrent is one product over all steps.
    """
    hidden, lstm1, lstm2 = decoder.config.hidden_width, decoder.lstm1, decoder.lstm2
    running = (batch.tokens[:, 1:] >= 0).T  # [T, B]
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
    recurrent_weight = torch.cat([context_weight, lstm2.weight_hh], dim=1)
    from_layer1 = functional.linear(
        functional.dropout(torch.cat(outputs), dropout), word_weight, lstm2.bias_ih + lstm2.bias_hh
    )
    visible = decoder.visible_rows(batch.mask)
    rows = batch.features[visible]
    keys, values = (
        _scatter(layer(rows), visible) for layer in (decoder.attention_key, decoder.context)
    )
    values = values * functional.dropout(torch.ones_like(values[:, :1]), dropout / 2)

    h, c, outputs = zeros, zeros, []
    for gates in from_layer1.split(counts):
        if (count := len(gates)) < len(h):
            h, c, keys, values, visible = (part[:count] for part in (h, c, keys, values, visible))
        relevance = decoder.attention_score(torch.tanh(decoder.attention_query(h)[:, None] + keys))
        attention = relevance.masked_fill(~visible[..., None], -torch.inf).softmax(1)  # [b, F, 1]
        context = (attention * values).sum(1)
        h, c = lstm_update(gates.addmm(torch.cat([context, h], dim=1), recurrent_weight.T), c)
        outputs.append(h)

    logits = decoder.output(functional.dropout(torch.cat(outputs), dropout))
    return functional.cross_entropy(logits, targets, label_smoothing=label_smoothing)


def _scatter(rows: Tensor, visible: Tensor) -> Tensor:
    return rows.new_zeros(*visible.shape, rows.shape[-1]).index_put((visible,), rows)
