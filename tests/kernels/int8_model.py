"""What the int8 CPU decoder should give, and how far its arithmetic lets it stray from that.

Weights are rounded once, so the model rounds them in the same way. Which way an input rounds can
turn on its last bit, so the model takes that as noise: uniform within half of the row's step. Many
draws give each output's standard deviation, and the kernel must lie within a few of those.
"""

import numpy as np

from gla.kernels.arrays import Forced

DRAWS = 32
# With the deviation estimated from 32 draws, one sound output in 200 million lies further out.
DEVIATIONS = 8
FP32_ERROR = 1e-4


def rounded(matrix):
    """Each row's scale lets the weights of one sign, in any group of four, add up to 126 levels."""
    weights = matrix.astype(np.float32)
    padded = np.pad(weights, [(0, 0), (0, -weights.shape[1] % 8)]).reshape(len(weights), -1, 8)
    groups = [[padded[..., first + k] for k in (0, 1, 4, 5)] for first in (0, 2)]
    heaviest = np.max([(sum(map(abs, g)) + abs(sum(g))) / 2 for g in groups], axis=(0, 2))
    scale = np.where(heaviest > 0, heaviest / 126, 1)[:, None]
    return np.trunc(weights / scale + np.copysign(0.5, weights)) * scale


def force(shape, weights, features, visible, words, round_weights=rounded, draws=1, noise=0.0):
    """Teacher forcing on folded weights. Each result has a first axis of `draws`."""
    random = np.random.default_rng(0)
    w = {name: tensor.astype(np.float32) for name, tensor in weights.items()}

    def as_bytes(inputs):
        step = np.ptp(inputs, axis=-1, keepdims=True) / 255
        return inputs + noise * step * (
            random.random((draws, *inputs.shape[-3:]), np.float32) - 0.5
        )

    def cell(gates, old):
        gate, forget, candidate, output = np.split(gates, 4, axis=-1)
        new = _sigmoid(forget) * old + _sigmoid(gate) * np.tanh(candidate)
        return _sigmoid(output) * np.tanh(new), new

    keys, context = np.split(features @ w["from_features"].T, [shape.attention_width], axis=-1)
    values = (context if shape.context_width else features) @ w["context_gates"].T  # in float
    from_layer1, from_layer2 = round_weights(w["from_layer1"]), round_weights(w["from_layer2"])
    recurrent1 = recurrent2 = query = c1 = c2 = 0
    steps = []
    for word in words.T:
        gates = w["embedding"][word, None] @ w["word_gates"].T + w["word_gates_bias"]
        h1, c1 = cell(gates + recurrent1, c1)
        relevance = np.tanh(query + keys + w["keys_bias"]) @ w["attention_score"]
        attention = np.exp(_log_softmax(np.where(visible, relevance, -np.inf)))[..., None, :]
        gates, recurrent1 = np.split(_product(as_bytes(h1), from_layer1), 2, axis=-1)
        h2, c2 = cell(gates + recurrent2 + attention @ values + w["context_gates_bias"], c2)
        logits, recurrent2, query = np.split(
            _product(as_bytes(h2), from_layer2), [shape.words, -shape.attention_width], axis=-1
        )
        attention = np.broadcast_to(attention, (*logits.shape[:-1], shape.features))
        steps.append((_log_softmax(logits + w["logits_bias"]), attention))
    return Forced(*(np.concatenate(parts, axis=2) for parts in zip(*steps, strict=True)))


def excess(found, *arguments):
    """The largest error of `found`, as a share of what is allowed for that output."""
    exact, noisy = force(*arguments), force(*arguments, draws=DRAWS, noise=1.0)
    shares = []
    for value, centre, draws in zip(found, exact, noisy, strict=True):
        deviation = np.sqrt(np.mean((draws - centre) ** 2, axis=0))
        shares.append(np.max(np.abs(value - centre) / (DEVIATIONS * deviation + FP32_ERROR)))
    return np.max(shares)


def _product(inputs, matrix):
    return (inputs.reshape(-1, inputs.shape[-1]) @ matrix.T).reshape(*inputs.shape[:-1], -1)


def _sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


def _log_softmax(x):
    x = x - x.max(axis=-1, keepdims=True)
    return x - np.log(np.exp(x).sum(axis=-1, keepdims=True))
