import pytest
import torch
from torch import nn

from gla import CheckpointError
from gla.importing.decoder_tensors import DecoderTraits, import_decoder
from gla.model.state_files import tensors_in
from tests.support.own_models import prefixed
from tests.support.tiny import make_decoder, make_features

DECODER, _ = make_decoder()
WEIGHTS = dict(DECODER.state_dict())


def imported(tensors, name_map=None, **traits):
    tensors = tensors_in(tensors, "m.pt")
    return import_decoder(tensors, name_map, DecoderTraits(**traits), "m.pt")


def refusal(*arguments, **traits):
    with pytest.raises(CheckpointError) as raised:
        imported(*arguments, **traits)
    return str(raised.value)


def renamed(old, new, tensors=WEIGHTS):
    return {name.replace(old, new): tensor for name, tensor in tensors.items()}


def without(*starts, tensors=WEIGHTS):
    return {name: tensor for name, tensor in tensors.items() if not name.startswith(starts)}


@pytest.mark.parametrize(
    ("tensors", "name_map"),
    [
        (WEIGHTS, None),
        (prefixed("model.decoder._orig_mod.module.", WEIGHTS), None),
        ({f"{n}_l0" if "lstm" in n else n: t for n, t in WEIGHTS.items()}, None),
        (renamed("output", "fc"), {"fc": "output"}),
        (renamed("output", "fc"), {"fc.*": "decoder.output.*", "absent": None}),
        (
            renamed("output.", "head."),
            {"head": "unused", "head.weight": "output.weight", "head.bias": "output.bias"},
        ),
        (renamed("output.bias", "bias"), {"bias": "output.bias"}),
        (prefixed("module.", renamed("output", "fc")), {"module.fc": "output"}),
        (prefixed("model.", renamed("output", "fc")), {"fc": "output"}),
        (renamed("output", "fc") | {"fc2.weight": torch.ones(2)}, {"fc": "output", "fc2": None}),
        ({"decoder": WEIGHTS, "ema": WEIGHTS}, {"ema": None}),
        (WEIGHTS | {"attention_score.weight": WEIGHTS["attention_score.weight"][0]}, None),
        (WEIGHTS | {"attention_score.weight": WEIGHTS["attention_score.weight"].T}, None),
    ],
)
def test_every_naming_gives_the_same_decoder(tensors, name_map):
    decoder, _ = imported(tensors, name_map)
    assert decoder.config == DECODER.config
    torch.testing.assert_close(dict(decoder.state_dict()), WEIGHTS, atol=0, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_any_precision_becomes_fp32(dtype):
    decoder, _ = imported({name: tensor.to(dtype) for name, tensor in WEIGHTS.items()})
    rounded = {name: tensor.to(dtype).float() for name, tensor in WEIGHTS.items()}
    torch.testing.assert_close(dict(decoder.state_dict()), rounded, atol=0, rtol=0)


def test_the_encoders_tensors_are_set_aside():
    theirs = {"net.cnn.fc.weight": torch.ones(2, 2), "net.encoder.output.weight": torch.ones(2, 2)}
    tensors = prefixed("net.", renamed("output", "fc")) | theirs
    _, found = imported(tensors, {"fc": "output", "cnn": "encoder.scene"})
    assert {ours: named.name for ours, named in found.items()} == {
        "scene.fc.weight": "net.cnn.fc.weight",
        "output.weight": "net.encoder.output.weight",
    }


@pytest.mark.parametrize("bias", [True, False])
@torch.no_grad()
def test_a_model_in_stock_layers_with_the_context_first(bias):
    torch.manual_seed(0)
    layers = nn.ModuleDict(
        {
            "embed": nn.Embedding(7, 5),
            "lstm1": nn.LSTM(5, 6, bias=bias),
            "attention_key": nn.Linear(8, 4, bias=False),
            "attention_query": nn.Linear(6, 4, bias=bias),
            "attention_score": nn.Linear(4, 1, bias=bias),
            "lstm2": nn.LSTMCell(8 + 6, 6, bias=bias),
            "output": nn.Linear(6, 7, bias=bias),
        }
    )
    rows, words = 3 * torch.randn(3, 8), torch.tensor([0, 4, 2])
    state, expected = (torch.zeros(6), torch.zeros(6)), []
    for h1 in layers.lstm1(layers.embed(words))[0]:
        keys = layers.attention_key(rows) + layers.attention_query(state[0])
        attention = layers.attention_score(keys.tanh())[:, 0].softmax(0)
        state = layers.lstm2(torch.cat([attention @ rows, h1]), state)
        expected.append(layers.output(state[0]).log_softmax(0))

    decoder, _ = imported(layers.state_dict(), context_first=True, zero_missing_biases=not bias)
    found, _ = decoder(rows[None], torch.ones(1, 3, dtype=torch.bool), words[None])
    torch.testing.assert_close(found[0], torch.stack(expected))


def test_a_model_of_the_scene_alone_needs_no_attention():
    original, _ = make_decoder(attends_to="global")
    tensors = without("attention", tensors=original.state_dict())
    assert "--attends-to global" in refusal(tensors)
    decoder, _ = imported(tensors, attends_to="global")
    inputs = *map(torch.tensor, make_features(0, 2)), torch.tensor([[0, 5], [0, 6]])
    torch.testing.assert_close(decoder(*inputs), original(*inputs))


def test_all_misfits_are_listed_with_their_shapes():
    tensors = without("lstm1.bias_hh") | {
        "lstm2.weight_hh": torch.ones(84, 20),
        "init_h.weight": torch.ones(21, 59),
    }
    assert refusal(tensors).splitlines()[:4] == [
        "m.pt does not fit gla's decoder:",
        "  left over: init_h.weight [21, 59]",
        "  missing: lstm1.bias_hh [84]",
        "  wrong size: lstm2.weight_hh is [84, 20], but it must be [84, 21]",
    ]


@pytest.mark.parametrize("name", WEIGHTS)
def test_any_one_tensor_that_is_missing_or_misshapen_is_named(name):
    assert f"missing: {name} {list(WEIGHTS[name].shape)}" in refusal(without(name))
    listed = refusal(WEIGHTS | {name: torch.cat([WEIGHTS[name]] * 2)}).splitlines()
    (wrong,) = [line for line in listed if line.startswith("  ")]
    assert wrong.startswith(f"  wrong size: {name} is")
    assert wrong.endswith(f"must be {list(WEIGHTS[name].shape)}")


def with_layer(name, layer, *replaced):
    return without(name, *replaced) | prefixed(f"{name}.", layer.state_dict())


@pytest.mark.parametrize(
    ("tensors", "name_map", "message"),
    [
        (with_layer("lstm", nn.LSTM(9, 21, num_layers=2)), None, "nn.LSTM is stacked"),
        (with_layer("lstm2", nn.LSTM(21, 21)), None, "LSTMs are stacked"),
        (with_layer("lstm1", nn.LSTM(9, 21, bidirectional=True)), None, "bidirectional"),
        (with_layer("lstm1", nn.GRUCell(9, 21)), None, "GRU"),
        (with_layer("lstm1", nn.LSTMCell(9, 12)), None, "equally wide"),
        (without("output.bias"), None, "--zero-missing-biases"),
        (without("context"), None, "missing: context.weight [11, 59]"),
        (without("embed", "lstm1"), None, "missing: embed.weight [43, E]"),
        (renamed("embed", "encoder"), None, "Taken as the encoder's: encoder.weight, 1 in all"),
        ({"model": WEIGHTS, "ema": WEIGHTS}, None, "since embed.weight is taken as embed.weight"),
        (renamed("output", "fc"), {"fc": "outptu"}, "fc.bias [43], mapped to outptu.bias"),
        (renamed("output", "head"), {"haed": "output"}, "not in the model: haed"),
        (renamed("output", "fc"), {"output": "fc"}, "output (a key is one of your names)"),
        (WEIGHTS, {"lstm1": "lstm2"}, "since lstm1.bias_ih is taken as lstm2.bias_ih"),
        (WEIGHTS, ["fc", "output"], "a name map is one object"),
        (WEIGHTS | {"output.bias": torch.full([43], torch.nan)}, None, "output.bias holds NaN"),
        (WEIGHTS | {"output.bias": torch.ones(43).char()}, None, "before quantising"),
        (WEIGHTS | {f"cnn.{i}.w": torch.ones(1) for i in range(99)}, None, "96 more under cnn"),
    ],
)
def test_the_cause_is_named(tensors, name_map, message):
    assert message in refusal(tensors, name_map)
