"""The tensors that the decoder's kernels read, held to the state dict. core/folded.py has them."""

from collections.abc import Mapping

import numpy as np

from gla.bundle.manifest import DECODER_WEIGHTS
from gla.bundle.reader import Bundle
from gla.parity.layers.comparison import steps_off
from gla.parity.layers.evaluation import Array
from gla.parity.tally import Report


def check_decoder_weights(
    bundle: Bundle, state: Mapping[str, Array], image_in_candidate: bool, report: Report
) -> None:
    stored, tally = bundle.read_weights(), report.tally(DECODER_WEIGHTS)
    hidden = state["output.weight"].shape[1]
    context_gates = state["lstm2.weight_ih"][:, hidden:].astype(np.float64)
    context_gates[2 * hidden : 3 * hidden] *= image_in_candidate
    through_gates = context_gates @ state["context.bias"] if "context.bias" in state else 0
    output = state["output.weight"]
    shared = output.mean(0, dtype=np.float64)  # softmax ignores it, so int8 may have taken it away
    stored_mean = stored["from_layer2"][: len(output)].mean(0, dtype=np.float64)
    if tally.precision == "int8" and np.abs(stored_mean).sum() < np.abs(stored_mean - shared).sum():
        output = output - shared
    derived = {
        "lstm1.bias": state["lstm1.bias_ih"] + state["lstm1.bias_hh"],
        "lstm2.bias": state["lstm2.bias_ih"] + state["lstm2.bias_hh"] + through_gates,
        "lstm2.weight_ih for h1": state["lstm2.weight_ih"][:, :hidden],
        "lstm2.weight_ih for the context": context_gates,
        "attention_score.weight": state["attention_score.weight"][0],
        "output.weight": output,
    }
    stacks = {
        "embedding": ["embed.weight"],
        "word_gates": ["lstm1.weight_ih"],
        "word_gates_bias": ["lstm1.bias"],
        "from_features": ["attention_key.weight", "context.weight"],
        "keys_bias": ["attention_key.bias"],
        "context_gates": ["lstm2.weight_ih for the context"],
        "context_gates_bias": ["lstm2.bias"],
        "attention_score": ["attention_score.weight"],
        "from_layer1": ["lstm2.weight_ih for h1", "lstm1.weight_hh"],
        "from_layer2": ["output.weight", "lstm2.weight_hh", "attention_query.weight"],
        "logits_bias": ["output.bias"],
    }
    exact = {**state, **derived}
    for tensor, layers in stacks.items():
        rest = stored[tensor]
        for layer in filter(exact.__contains__, layers):
            part, rest = np.split(rest, [len(exact[layer])])
            tally.record("weight", steps_off(part, exact[layer]), f"layer {layer}")
