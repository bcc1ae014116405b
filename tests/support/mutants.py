"""Damage to a bundle's files, with the checksums repaired, that the parity gate must find."""

import contextlib
import json
import shutil

import numpy as np
import onnx
from onnx import helper, numpy_helper
from safetensors.numpy import load_file, save_file

from gla.bundle import manifest as names
from gla.bundle.manifest import Manifest
from gla.bundle.writer import seal
from gla.parity.layers.fused import FusedFile


def mutated(bundle, folder, damage):
    shutil.copytree(bundle, folder)
    damage(folder)
    seal(folder, Manifest.from_json(json.loads((folder / names.MANIFEST).read_text())))
    return folder


def in_graph(file, change):
    def damage(folder):
        model = onnx.load(folder / file)
        change(model.graph)
        onnx.save(model, folder / file)

    return damage


def in_fused(change):
    def damage(folder):
        file = FusedFile(np.fromfile(folder / names.FUSED_LAYERS, np.uint8))
        change(file)
        file.data.tofile(folder / names.FUSED_LAYERS)

    return damage


def in_json(file, key, change):
    def damage(folder):
        saved = json.loads((folder / file).read_text())
        (folder / file).write_text(json.dumps(saved | {key: change(saved[key])}))

    return damage


def in_decoder(name, index=...):
    """Adds noise of 5% of a folded tensor's spread."""

    def damage(folder):
        weights = load_file(folder / names.DECODER_WEIGHTS)
        tensor = weights[name]
        noise = np.random.default_rng(0).normal(0, 0.05 * tensor.std(dtype=float), tensor.shape)
        tensor[index] += noise[index]
        save_file(weights, folder / names.DECODER_WEIGHTS)

    return damage


def intercept(graph, tensor, operator, constant, **attributes):
    """Whatever reads `tensor`, the graph's caller included, gets it after one more operator."""
    old, new = f"{tensor}/{operator}/old", tensor
    maker = next((i for i, node in enumerate(graph.node) if tensor in node.output), -1)
    if maker < 0:
        old, new = tensor, old
    for node in graph.node:
        side = node.input if maker < 0 else node.output
        side[:] = [(new if maker < 0 else old) if name == tensor else name for name in side]
    graph.initializer.append(numpy_helper.from_array(np.asarray(constant), f"{old}/{operator}"))
    inputs = [old, graph.initializer[-1].name]
    graph.node.insert(maker + 1, helper.make_node(operator, inputs, [new], **attributes))


def after(tensor, operator, constant, **attributes):
    """`constant` may be a function of the rows' numbers and of which rows are objects."""

    def change(graph):
        sizes = {o.name: o.type.tensor_type.shape.dim[1].dim_value for o in graph.output}
        rows = np.arange(sizes["mask"])
        is_object = (rows > 0) & (rows <= sizes["scores"])
        value = constant(rows, is_object) if callable(constant) else constant
        intercept(graph, tensor, operator, value, **attributes)

    return change


@contextlib.contextmanager
def editing(graph, name):
    (constant,) = (tensor for tensor in graph.initializer if tensor.name == name)
    yield (values := numpy_helper.to_array(constant).copy())
    constant.CopyFrom(numpy_helper.from_array(values, name))


def last_node(graph, *operators, named=""):
    return [node for node in graph.node if node.op_type in operators and named in node.name][-1]


def scaled_rows(factor, chosen=lambda rows: rows >= 0):
    return after(
        "features", "Mul", lambda r, _: np.float32(np.where(chosen(r), factor, 1))[:, None]
    )


def _objects_rolled(rows, is_object):
    rows[is_object] = np.roll(rows[is_object], 1)
    return rows


def _mirrored(graph):
    width = graph.input[0].type.tensor_type.shape.dim[2].dim_value
    cast = next(node for node in graph.node if node.op_type == "Cast" and "pixels" in node.input)
    intercept(graph, cast.output[0], "Gather", np.arange(width)[::-1], axis=2)


def _mean_off_by_25(graph):
    cast = next(node for node in graph.node if node.op_type == "Cast" and "pixels" in node.input)
    element = helper.tensor_dtype_to_np_dtype(helper.get_node_attr_value(cast, "to"))
    intercept(graph, cast.output[0], "Add", element.type(25))


def _sublayer_dropped(graph):
    result = last_node(graph, "Add", "MatMulIntegerToFloat", named="mlp.fc2").output[0]
    addition = next(node for node in graph.node if result in node.input)
    addition.op_type = "Identity"
    addition.input.remove(result)


def _block_dropped(graph):
    """A convolution gives zeros, so its ResNet block passes on the shortcut alone."""
    convolutions = [node for node in graph.node if node.op_type in ("Conv", "QLinearConv")]
    convolution = convolutions[max(1, len(convolutions) // 2)]
    for name in convolution.input[3::5] if convolution.op_type != "Conv" else convolution.input[1:]:
        weight = next((n.input[0] for n in graph.node if name in n.output), name)
        with editing(graph, weight) as values:
            values[:] = 0


def _bias_left_out(graph):
    node = last_node(graph, "Add", "MatMulIntegerToFloat", named="mlp.fc1")
    with editing(graph, node.input[-1]) as values:
        values[:] = 0 if np.abs(values).max() > 0.01 else 0.05  # a seeded model has none


def _quick_gelu(graph):
    node = last_node(graph, "Gelu")
    (source,), (result,), place = node.input, node.output, list(graph.node).index(node)
    del graph.node[place]
    graph.initializer.append(numpy_helper.from_array(np.float32(1.702), "slope"))
    for parts in (
        ("Mul", [source, "gate"], [result]),
        ("Sigmoid", ["steep"], ["gate"]),
        ("Mul", [source, "slope/cast"], ["steep"]),
        ("CastLike", ["slope", source], ["slope/cast"]),
    ):
        graph.node.insert(place, helper.make_node(*parts))


def rescaled(factor):
    """One activation's int8 step; without any, one matrix, and so the activation after it."""

    def change(graph):
        nodes = [node for node in graph.node if node.op_type == "QuantizeLinear"]
        node = nodes[len(nodes) // 2] if nodes else last_node(graph, "MatMul", named="mlp.fc1")
        with editing(graph, node.input[1]) as values:
            values *= factor

    return change


# Changes to any graph of the encoder, each with a part of the name of the layer at fault.
GRAPH_MUTANTS = {
    "mask inverted": ("", after("mask", "Xor", lambda _, is_object: is_object)),
    "best object masked": ("", after("mask", "And", lambda rows, _: rows != 1)),
    "features x 0.95": ("", scaled_rows(0.95)),
    "scene row zeroed": ("", scaled_rows(0, lambda rows: rows == 0)),
    "last row zeroed": ("", scaled_rows(0, lambda rows: rows == rows[-1])),
    "one object row NaN": ("", scaled_rows(np.nan, lambda rows: rows == 1)),
    "object rows shuffled": ("", after("features", "Gather", _objects_rolled, axis=1)),
    "x and y swapped": ("", after("boxes", "Gather", [1, 0, 3, 2], axis=2)),
    "boxes moved by 3%": ("", after("boxes", "Add", np.float32(0.03))),
    "scores x 0.9": ("", after("scores", "Mul", np.float32(0.9))),
    "label numbers + 1": ("", after("labels", "Add", np.int64(1))),
    "BGR for RGB": ("to_copy", after("pixels", "Gather", [2, 1, 0], axis=3)),
    "photo mirrored": ("to_copy", _mirrored),
    "mean off by 25 grey levels": ("to_copy", _mean_off_by_25),
    "a sublayer dropped": ("encoder.layer", _sublayer_dropped),
    "a ResNet block dropped": ("", _block_dropped),
    "a bias left out": ("mlp.fc1", _bias_left_out),
    "QuickGELU for GELU": ("mlp.activation", _quick_gelu),
    "activation scale x 8": ("", rescaled(8)),
    "activation scale / 8": ("", rescaled(1 / 8)),
}


def _half_the_heads(file):
    file.operations["heads"][np.flatnonzero(file.operations["heads"] > 1)[-1]] //= 2


def _blind_to_most_outputs(file):
    last = file.operations[np.flatnonzero(file.operations["weights"]["rows"])[-1]]
    file.view(last["output_affine"])[1, 2:] -= 30


def _fused_quick_gelu(file):
    file.operations["gate"][np.flatnonzero(file.operations["activation"] == 2)[-1]] = 1.702, 0, 0


def _fused_sublayer_dropped(file):
    has_both = file.operations["residual"]["rows"] * file.operations["weights"]["rows"]
    file.view(file.operations[np.flatnonzero(has_both)[-1]]["output_affine"])[:] = 0


def _attention_removed(file):
    place = np.flatnonzero(file.operations["heads"])[-1]
    file.operations[place:-1] = file.operations[place + 1 :]
    file.header["operations"] -= 1


FUSED_MUTANTS = {
    "an attention removed": ("att", _attention_removed),
    "half the heads": ("att", _half_the_heads),
    "blind to most outputs": ("", _blind_to_most_outputs),
    "QuickGELU for GELU": ("mlp.fc1", _fused_quick_gelu),
    "a sublayer dropped": ("", _fused_sublayer_dropped),
}

# Each with a part of the message.
OTHER_MUTANTS = {
    "labels rotated": ("labels", in_json(names.MANIFEST, "labels", lambda n: n[1:] + n[:1])),
    "vocabulary reversed": ("vocabulary", in_json(names.VOCABULARY, "words", lambda w: w[::-1])),
    "another start token": ("start token", in_json(names.VOCABULARY, "start", lambda _: 2)),
    "special token allowed": ("special", in_json(names.VOCABULARY, "banned", lambda b: b[:1])),
    "another default beam": (
        "default beam_size",
        in_json(names.MANIFEST, "search_defaults", lambda given: given | {"beam_size": 2}),
    ),
    "decoder tensor perturbed": ("layer lstm2.weight_ih", in_decoder("from_layer1")),
    "one word's embedding": ("layer embed.weight", in_decoder("embedding", 2)),
    "ONNX decoder alone": (
        "decoder_step.onnx: largest layer error",
        in_graph(names.DECODER_STEP, lambda g: intercept(g, "next_c2", "Mul", np.float32(0.98))),
    ),
}


def damage_values(random, values):
    """In place: all of them, a slice or one, by anything from a slight change to a gross one."""
    flat = values.reshape(-1) if values.ndim == 0 else values
    part = flat[tuple(slice(i, i + 1) for i in random.integers(flat.shape))[: random.integers(3)]]
    size = 10 ** random.uniform(-2.3, 0)
    spread = np.abs(np.float64(values)).mean() or 1
    changed = [
        part * (1 + size),
        part + size * spread * random.normal(size=part.shape),
        part + random.choice([-1, 1]) * max(size * spread, values.dtype.kind != "f"),
        np.roll(part, 1, -1),
        0 * part,
    ][random.integers(5)]
    with np.errstate(all="ignore"):
        part[...] = changed


_OTHER_OPERATOR = {
    "Add": "Sub",
    "Mul": "Div",
    "Gelu": "Relu",
    "Relu": "Abs",
    "Softmax": "LogSoftmax",
}


def damage_a_node(random, graph):
    """One constant, attribute, input or operator of one node."""
    constants, before = {tensor.name for tensor in graph.initializer}, graph.SerializeToString()
    while graph.SerializeToString() == before:
        node = graph.node[place := random.integers(1, len(graph.node))]
        side, kind = random.integers(max(1, len(node.input))), random.random()
        numbers = [
            each for each in node.attribute if each.type in (each.INT, each.FLOAT, each.INTS)
        ]
        if node.input and node.input[side] in constants:
            with editing(graph, node.input[side]) as values:
                damage_values(random, values)
        elif kind < 0.6 and numbers:
            chosen = numbers[random.integers(len(numbers))]
            if chosen.ints:
                chosen.ints[random.integers(len(chosen.ints))] ^= 1
            elif chosen.type == chosen.INT:
                chosen.i ^= 1
            else:
                chosen.f *= 10 ** random.uniform(0, 5)
        elif kind < 0.8:
            node.op_type = _OTHER_OPERATOR.get(node.op_type, node.op_type)
        elif node.input:
            node.input[side] = graph.node[random.integers(max(0, place - 8), place)].output[0]


def damage_an_operation(random, file):
    """One field or one constant of one fused operation."""
    before = file.data.copy()
    while np.array_equal(file.data, before):
        operation = file.operations[number := random.integers(len(file.operations))]
        names_of_constants = [n for n in operation.dtype.names if operation[n].dtype.names]
        constants = [operation[n] for n in names_of_constants if operation[n]["is_constant"]]
        if constants and random.random() < 0.5:
            matrix = constants[random.integers(len(constants))]
            values = file.view(matrix)
            is_int8 = operation["kind"] == 0 and matrix == operation["weights"]
            damage_values(random, values.view(np.int8) if is_int8 else values)
            continue
        words = file.operations[number : number + 1].view("<i4")
        place = random.integers(len(words))
        if abs(words[place]) > 1 << 28:  # a float
            words.view("<f4")[place] *= 1 + 10 ** random.uniform(-2.3, 1)
        else:
            words[place] += random.choice([-1, 1, 1, 16, -words[place] // 2])
