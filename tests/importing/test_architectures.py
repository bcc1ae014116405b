"""The layers are named and sized as in the usual open implementations of each paper."""

import pytest
from torch import nn
from torch.nn.utils.parametrizations import weight_norm

from gla import CheckpointError
from gla.importing.sources import load_model

V, E, H, D, A = 50, 12, 16, 40, 8


def show_attend_and_tell():
    attention = {"encoder_att": nn.Linear(D, A), "decoder_att": nn.Linear(H, A)}
    return {
        "encoder": nn.Conv2d(3, D, 1),
        "attention": nn.ModuleDict(attention | {"full_att": nn.Linear(A, 1)}),
        "embedding": nn.Embedding(V, E),
        "decode_step": nn.LSTMCell(E + D, H),
        "init_h": nn.Linear(D, H),
        "init_c": nn.Linear(D, H),
        "f_beta": nn.Linear(H, D),
        "fc": nn.Linear(H, V),
    }


def up_down():
    return {
        "features_att": weight_norm(nn.Linear(D, A)),
        "decoder_att": weight_norm(nn.Linear(H, A)),
        "embedding": nn.Embedding(V, E),
        "top_down_attention": nn.LSTMCell(E + D + H, H),
        "language_model": nn.LSTMCell(D + H, H),
        "fc": weight_norm(nn.Linear(H, V)),
    }


def up_down_of_one_width():
    return {
        "embed": nn.Sequential(nn.Embedding(V, H)),
        "fc_embed": nn.Sequential(nn.Linear(D, H)),
        "core": nn.ModuleDict({"att_lstm": nn.LSTMCell(3 * H, H), "lang": nn.LSTMCell(2 * H, H)}),
        "logit": nn.Linear(H, V),
    }


def around(**layers):
    return {"emb": nn.Embedding(V, E), **layers, "fc": nn.Linear(H, V)}


def refusal(layers, name_map=None):
    with pytest.raises(CheckpointError) as raised:
        load_model(nn.ModuleDict(layers).state_dict(), name_map=name_map)
    return str(raised.value)


@pytest.mark.parametrize(
    ("layers", "name_map", "difference"),
    [
        (show_attend_and_tell(), None, "one LSTM, as Show, Attend and Tell"),
        (show_attend_and_tell(), {"decode_step": "lstm2", "fc": "output"}, "Show, Attend and Tell"),
        (up_down(), None, "neither of its LSTMs takes the word alone"),
        (up_down(), {"top_down_attention": "lstm1", "language_model": "lstm2"}, "Up-Down"),
        (up_down_of_one_width(), None, "Up-Down"),
        (around(rnn=nn.LSTM(E, H)), None, "it has one LSTM"),
        (around(rnn=nn.LSTM(E, H, num_layers=2)), None, "stacked"),
        (around(a=nn.LSTM(E, H), b=nn.LSTM(H, H)), None, "stacked"),
        (around(rnn=nn.GRU(E, H)), None, "it has a GRU"),
        (around(layer=nn.TransformerDecoderLayer(H, 2, H)), None, "as in a transformer"),
        (around(), None, "it has no LSTM"),
    ],
)
def test_another_architecture_gets_one_line(layers, name_map, difference):
    (line,) = refusal(layers, name_map).splitlines()
    assert line.startswith("the model is not a GLA decoder: ")
    assert difference in line


@pytest.mark.parametrize("word_width", [E, H, 2 * H, 5 * H])
@pytest.mark.parametrize("context_width", [4, H, D, 3 * D])
def test_the_papers_decoder_under_other_names_is_told_to_map_them(word_width, context_width):
    layers = {
        "lookup": nn.Embedding(V, word_width),
        "rnn1": nn.LSTM(word_width, H),
        "key": nn.Linear(D, 2 * V),
        "query": nn.Linear(H, 2 * V),
        "squeeze": nn.Linear(D, context_width),
        "rnn2": nn.LSTMCell(H + context_width, H),
        "fc": nn.Linear(H, V),
    }
    message = refusal(layers)
    assert "left over: rnn2.weight_ih" in message
    assert "--name-map renames" in message
