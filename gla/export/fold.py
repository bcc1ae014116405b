"""The reference decoder's weights, rearranged by exact algebra for the fused kernels."""

import numpy as np
import torch
from torch import nn

from gla.core.folded import MATRIX_TYPES, DecoderShape, FoldedWeights
from gla.errors import GlaError
from gla.model.decoder import AttentionDecoder, DecoderConfig


def shape_of(config: DecoderConfig, features: int) -> DecoderShape:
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


@torch.no_grad()
def fold(decoder: AttentionDecoder, precision: str) -> FoldedWeights:
    lstm1, lstm2 = decoder.lstm1, decoder.lstm2
    hidden = decoder.config.hidden_width
    layer2_input, context_gates = decoder.lstm2_input_weight().tensor_split([hidden], dim=1)
    from_features = decoder.attention_key.weight
    context_gates_bias = lstm2.bias_ih + lstm2.bias_hh
    # Emb is not multiplied into context_gates: at the paper's shape the product is the larger.
    if isinstance(decoder.context, nn.Linear):
        from_features = torch.cat([from_features, decoder.context.weight])
        context_gates_bias = context_gates_bias + context_gates @ decoder.context.bias

    tensors = {
        "embedding": decoder.embed.weight,
        "word_gates": lstm1.weight_ih,
        "word_gates_bias": lstm1.bias_ih + lstm1.bias_hh,
        "from_features": from_features,
        "keys_bias": decoder.attention_key.bias,
        "context_gates": context_gates,
        "context_gates_bias": context_gates_bias,
        "attention_score": decoder.attention_score.weight[0],
        "from_layer1": torch.cat([layer2_input, lstm1.weight_hh]),
        "from_layer2": torch.cat(
            [decoder.output.weight, lstm2.weight_hh, decoder.attention_query.weight]
        ),
        "logits_bias": decoder.output.bias,
    }
    weights = {}
    for name, tensor in tensors.items():
        stored = MATRIX_TYPES[precision if tensor.ndim == 2 else "fp32"]
        if (largest := float(tensor.abs().max())) > float(np.finfo(stored).max):
            raise GlaError(
                f"the decoder's {name} reaches {largest:.3g}, past {precision}; export in fp32"
            )
        weights[name] = tensor.detach().float().cpu().numpy().astype(stored, order="C")
    return weights
