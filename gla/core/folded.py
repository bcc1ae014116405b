"""The decoder in the form that bundles store and kernels read: weight layout 1.

Matrices are row-major [outputs, inputs] and vectors are fp32. Gates are in the order input, forget,
candidate, output. In the terms of docs/architecture.md, each tensor stacks these:

    word_gates, word_gates_bias        LSTM1's input weights; both of its biases
    from_features, keys_bias           Wo, then Emb; b
    context_gates, context_gates_bias  LSTM2's weights for the context; both of its biases, plus
                                       Emb's bias through those weights
    attention_score                    w
    from_layer1                        LSTM2's weights for h1, then LSTM1's recurrent weights
    from_layer2, logits_bias           Wp, LSTM2's recurrent weights, then Wh; bp

For int8, Wp may have had its mean row taken away, which changes no probability.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

ATTENDS_TO = ("all", "global", "local")
# As stored. For int8 the CPU kernel quantises them at load, and a GPU takes them as they are.
MATRIX_TYPES: dict[str, type[np.floating[Any]]] = {
    "fp32": np.float32,
    "fp16": np.float16,
    "int8": np.float16,
}

FoldedWeights: TypeAlias = dict[str, NDArray[np.floating[Any]]]


@dataclass(frozen=True)
class DecoderShape:
    words: int  # V
    features: int  # F, rows a photo
    feature_width: int  # D
    embedding_width: int  # E
    hidden_width: int  # H
    attention_width: int  # A
    context_width: int  # C, or 0 if features feed the gates directly
    attends_to: str

    def tensor_shapes(self) -> dict[str, tuple[int, ...]]:
        """Those of `FoldedWeights` in kernels/core/model.h."""
        gates = 4 * self.hidden_width
        return {
            "embedding": (self.words, self.embedding_width),
            "word_gates": (gates, self.embedding_width),
            "word_gates_bias": (gates,),
            "from_features": (self.attention_width + self.context_width, self.feature_width),
            "keys_bias": (self.attention_width,),
            "context_gates": (gates, self.context_width or self.feature_width),
            "context_gates_bias": (gates,),
            "attention_score": (self.attention_width,),
            "from_layer1": (2 * gates, self.hidden_width),
            "from_layer2": (self.words + gates + self.attention_width, self.hidden_width),
            "logits_bias": (self.words,),
        }

    def check(self, weights: FoldedWeights, precision: str) -> None:
        """Raise ValueError unless `weights` are exactly what native code will read."""
        shapes = self.tensor_shapes()
        if unmatched := sorted(shapes.keys() ^ weights.keys()):
            raise ValueError(f"tensors missing or left over: {', '.join(unmatched)}")
        for name, shape in shapes.items():
            found = weights[name]
            dtype = np.dtype(MATRIX_TYPES[precision] if len(shape) == 2 else np.float32)
            if (found.shape, found.dtype) != (shape, dtype):
                raise ValueError(f"{name} is {found.dtype} {found.shape}, not {dtype} {shape}")
            if not np.isfinite(found).all():
                raise ValueError(f"{name} holds NaN or infinity")
