"""The paper's attention decoder (Li et al. 2017, Eq. 1 to 4), written as the paper has it.

This is the oracle for every back end, so it shares none of their algebra.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn

Rows = Literal["all", "global", "local"]


@dataclass(frozen=True)
class DecoderConfig:
    words: int
    feature_width: int
    embedding_width: int
    hidden_width: int
    attention_width: int
    context_width: int | None  # the output of the paper's Emb layer; None leaves the layer out
    attends_to: Rows = "all"
    image_in_candidate: bool = True  # False is Eq. 4 as printed

    def __post_init__(self) -> None:
        if self.attends_to not in get_args(Rows):
            raise ValueError(f"attends_to must be one of {get_args(Rows)}")


PAPER_SHAPE = DecoderConfig(10_000, 4096, 1000, 1000, 1000, 1000)


class Memory(NamedTuple):
    """What stays fixed while a photo's caption is written."""

    features: Tensor  # [B, F, D]
    keys: Tensor  # [B, F, A]
    visible: Tensor  # [B, F] bool


class State(NamedTuple):
    h1: Tensor  # each [B, K, H], for K hypotheses a photo
    c1: Tensor
    h2: Tensor
    c2: Tensor


def lstm_update(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """Gates [..., 4H] in PyTorch's order and the old cell, to the new output and cell."""
    input_gate, forget_gate, candidate, output_gate = gates.chunk(4, dim=-1)
    cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
    return output_gate.sigmoid() * cell.tanh(), cell


class AttentionDecoder(nn.Module):
    def __init__(self, config: DecoderConfig) -> None:
        super().__init__()
        self.config = config
        hidden = config.hidden_width
        self.embed = nn.Embedding(config.words, config.embedding_width)
        self.lstm1 = nn.LSTMCell(config.embedding_width, hidden)
        self.attention_key = nn.Linear(config.feature_width, config.attention_width)
        self.attention_query = nn.Linear(hidden, config.attention_width, bias=False)
        self.attention_score = nn.Linear(config.attention_width, 1, bias=False)
        self.context = (
            nn.Linear(config.feature_width, config.context_width)
            if config.context_width
            else nn.Identity()
        )
        self.lstm2 = nn.LSTMCell(hidden + (config.context_width or config.feature_width), hidden)
        self.output = nn.Linear(hidden, config.words)

    def prepare(self, features: Tensor, mask: Tensor) -> Memory:
        visible = self.visible_rows(mask)
        features = features.masked_fill(~visible[..., None], 0)
        return Memory(features, self.attention_key(features), visible)

    def visible_rows(self, mask: Tensor) -> Tensor:
        """The rows [B, F] that this variant attends to; row 0 if that leaves none."""
        is_global = torch.arange(mask.shape[1], device=mask.device) == 0
        if self.config.attends_to != "all":
            mask = mask & (is_global if self.config.attends_to == "global" else ~is_global)
        return mask | (is_global & ~mask.any(dim=1, keepdim=True))

    def initial_state(self, memory: Memory, hypotheses: int) -> State:
        zeros = memory.keys.new_zeros(len(memory.keys), hypotheses, self.config.hidden_width)
        return State(zeros, zeros, zeros, zeros)

    def lstm2_input_weight(self) -> Tensor:
        """[4H, H + context], without the image's way into the candidate if the model has none."""
        if self.config.image_in_candidate:
            return self.lstm2.weight_ih
        hidden = self.config.hidden_width
        keep = torch.ones_like(self.lstm2.weight_ih)
        keep[2 * hidden : 3 * hidden, hidden:] = 0
        return self.lstm2.weight_ih * keep

    @torch.no_grad()
    def output_projection(self) -> Tensor | None:
        """P [E, H], if the output layer is tied to the embedding: its weight is embedding @ P."""
        embedding, output = self.embed.weight.double(), self.output.weight.double()
        if len(embedding) <= 2 * embedding.shape[1]:
            return None  # with so few words, any weights would seem tied
        projection = torch.linalg.pinv(embedding) @ output
        is_tied = (embedding @ projection - output).norm() < 1e-5 * output.norm()
        return projection.float() if is_tied else None

    def step(self, words: Tensor, state: State, memory: Memory) -> tuple[Tensor, Tensor, State]:
        """Last words [B, K] to log-probabilities [B, K, V], attention [B, K, F] and new state."""
        linear, lstm1, lstm2 = nn.functional.linear, self.lstm1, self.lstm2

        gates = linear(self.embed(words), lstm1.weight_ih, lstm1.bias_ih)
        h1, c1 = lstm_update(gates + linear(state.h1, lstm1.weight_hh, lstm1.bias_hh), state.c1)

        query = self.attention_query(state.h2)  # [B, K, A]
        relevance = self.attention_score(torch.tanh(query[:, :, None] + memory.keys[:, None]))
        attention = relevance[..., 0].masked_fill(~memory.visible[:, None], -torch.inf).softmax(-1)
        context = self.context(attention @ memory.features)

        gates = linear(torch.cat([h1, context], dim=-1), self.lstm2_input_weight(), lstm2.bias_ih)
        h2, c2 = lstm_update(gates + linear(state.h2, lstm2.weight_hh, lstm2.bias_hh), state.c2)
        return self.output(h2).log_softmax(-1), attention, State(h1, c1, h2, c2)

    def forward(self, features: Tensor, mask: Tensor, words: Tensor) -> tuple[Tensor, Tensor]:
        """Teacher forcing: inputs [B, T] to log-probabilities [B, T, V] and attention [B, T, F]."""
        memory = self.prepare(features, mask)
        state = self.initial_state(memory, 1)
        log_probabilities, attentions = [], []
        for word in words.split(1, dim=1):
            log_probability, attention, state = self.step(word, state, memory)
            log_probabilities.append(log_probability)
            attentions.append(attention)
        return torch.cat(log_probabilities, dim=1), torch.cat(attentions, dim=1)
