"""The reference decoder's weights, rearranged by exact algebra for the fused kernels."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gla.core.folded import MATRIX_TYPES, DecoderShape, FoldedWeights
from gla.errors import GlaError

if TYPE_CHECKING:  # a shipped model is folded where there is no torch
    from gla.model.decoder import AttentionDecoder, DecoderConfig


def shape_of(config: "DecoderConfig", features: int) -> DecoderShape:
    return DecoderShape(
        words=config.words,
        features=features,
        feature_width=config.feature_width,
        embedding_width=config.embedding_width,
        hidden_width=config.hidden_width,
        attention_width=config.attention_width,
        context_width=config.context_width or 0,
        attends_to=config.attends_to,
    )


def fold(decoder: "AttentionDecoder", precision: str) -> FoldedWeights:
    state = {name: w.float().cpu().numpy() for name, w in decoder.state_dict().items()}
    return fold_state(state, precision, image_in_candidate=decoder.config.image_in_candidate)


def fold_state(
    state: Mapping[str, NDArray[np.float32]], precision: str, *, image_in_candidate: bool
) -> FoldedWeights:
    """`state` is the state dict of an `AttentionDecoder`."""
    hidden = state["lstm2.weight_hh"].shape[1]
    layer2_input, context_gates = np.hsplit(state["lstm2.weight_ih"].copy(), [hidden])
    if not image_in_candidate:
        context_gates[2 * hidden : 3 * hidden] = 0
    from_features = state["attention_key.weight"]
    context_gates_bias = state["lstm2.bias_ih"] + state["lstm2.bias_hh"]
    # Emb is not multiplied into context_gates: at the paper's shape the product is the larger.
    if "context.weight" in state:
        from_features = np.concatenate([from_features, state["context.weight"]])
        # In float64, so that the order in which a CPU adds does not show in the bundle's checksums.
        through_gates = context_gates @ state["context.bias"].astype(np.float64)
        context_gates_bias = context_gates_bias + through_gates
    output = state["output.weight"]
    if precision == "int8":
        # Softmax ignores what all words' rows share. Adam can make that their larger part, which
        # would use up int8's range.
        output = output - output.mean(0, dtype=np.float64)

    tensors = {
        "embedding": state["embed.weight"],
        "word_gates": state["lstm1.weight_ih"],
        "word_gates_bias": state["lstm1.bias_ih"] + state["lstm1.bias_hh"],
        "from_features": from_features,
        "keys_bias": state["attention_key.bias"],
        "context_gates": context_gates,
        "context_gates_bias": context_gates_bias,
        "attention_score": state["attention_score.weight"][0],
        "from_layer1": np.concatenate([layer2_input, state["lstm1.weight_hh"]]),
        "from_layer2": np.concatenate(
            [output, state["lstm2.weight_hh"], state["attention_query.weight"]]
        ),
        "logits_bias": state["output.bias"],
    }
    weights = {}
    for name, tensor in tensors.items():
        stored = MATRIX_TYPES[precision if tensor.ndim == 2 else "fp32"]
        if (largest := float(np.abs(tensor).max())) > float(np.finfo(stored).max):
            raise GlaError(
                f"the decoder's {name} reaches {largest:.3g}, past {precision}; export in fp32"
            )
        weights[name] = tensor.astype(stored, order="C")
    return weights
