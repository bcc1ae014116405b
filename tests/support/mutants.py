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


def mutated(bundle, folder, damage):
    shutil.copytree(bundle, folder)
    damage(folder)
    seal(folder, Manifest.from_json(json.loads((folder / names.MANIFEST).read_text())))
    return folder


@contextlib.contextmanager
def editing_graph(path):
    model = onnx.load(path)
    yield model.graph
    onnx.save(model, path)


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


def scale_constant(graph, name, factor):
    (constant,) = (tensor for tensor in graph.initializer if tensor.name == name)
    values = numpy_helper.to_array(constant)
    constant.CopyFrom(numpy_helper.from_array((values * factor).astype(values.dtype), name))


def in_encoder(tensor, operator, constant, **attributes):
    """`constant` may be a function of the rows' numbers and of which rows are objects."""

    def damage(folder, file=names.ENCODER):
        with editing_graph(folder / file) as graph:
            sizes = {o.name: o.type.tensor_type.shape.dim[1].dim_value for o in graph.output}
            rows = np.arange(sizes["mask"])
            is_object = (rows > 0) & (rows <= sizes["scores"])
            value = constant(rows, is_object) if callable(constant) else constant
            intercept(graph, tensor, operator, value, **attributes)

    return damage


def in_json(file, key, change):
    def damage(folder):
        saved = json.loads((folder / file).read_text())
        (folder / file).write_text(json.dumps(saved | {key: change(saved[key])}))

    return damage


def perturb(name, share=0.05, index=...):
    """Adds noise of `share` of a folded tensor's spread."""

    def damage(folder):
        weights = load_file(folder / names.DECODER_WEIGHTS)
        tensor = weights[name]
        noise = np.random.default_rng(0).normal(0, share * tensor.std(dtype=float), tensor.shape)
        tensor[index] += noise[index]
        save_file(weights, folder / names.DECODER_WEIGHTS)

    return damage


def times_8(folder, file=names.ENCODER, place=0.5):
    """One activation's scale in int8; without any, one matrix, and so the activation after it."""
    with editing_graph(folder / file) as graph:
        nodes = [n for n in graph.node if n.op_type == "QuantizeLinear"] or [
            n for n in graph.node if n.op_type == "MatMul" and "mlp.fc1" in n.name
        ]
        scale_constant(graph, nodes[int(place * (len(nodes) - 1))].input[1], 8)


def in_onnx_decoder(folder):
    with editing_graph(folder / names.DECODER_STEP) as graph:
        intercept(graph, "next_c2", "Mul", np.float32(0.9))


def scaled_rows(factor, chosen):
    return in_encoder(
        "features", "Mul", lambda *rows: np.float32(np.where(chosen(*rows), factor, 1))[:, None]
    )


def _objects_rolled(rows, is_object):
    rows[is_object] = np.roll(rows[is_object], 1)
    return rows


def _last_two_swapped(words):
    return [*words[:-2], words[-1], words[-2]]


# Each with the stage that must be blamed.
MUTANTS = {
    "mask inverted": ("masks", in_encoder("mask", "Xor", lambda _, is_object: is_object)),
    "all objects masked": ("masks", in_encoder("mask", "And", lambda _, is_object: ~is_object)),
    "best object masked": ("masks", in_encoder("mask", "And", lambda rows, _: rows != 1)),
    "scene masked": ("masks", in_encoder("mask", "And", lambda rows, _: rows != 0)),
    "features x 0.75": ("features", scaled_rows(0.75, lambda rows, _: rows >= 0)),
    "features x 0.95": ("features", scaled_rows(0.95, lambda rows, _: rows >= 0)),
    "scene row zeroed": ("features", scaled_rows(0, lambda rows, _: rows == 0)),
    "one object row x 2": ("features", scaled_rows(2, lambda rows, _: rows == 1)),
    "one object row NaN": ("features", scaled_rows(np.nan, lambda rows, _: rows == 1)),
    "object rows shuffled": (
        "objects|features",
        in_encoder("features", "Gather", _objects_rolled, axis=1),
    ),
    "x and y swapped": ("objects", in_encoder("boxes", "Gather", [1, 0, 3, 2], axis=2)),
    "boxes moved by 3%": ("objects", in_encoder("boxes", "Add", np.float32(0.03))),
    "scores x 0.75": ("objects", in_encoder("scores", "Mul", np.float32(0.75))),
    "label numbers + 1": ("objects", in_encoder("labels", "Add", np.int64(1))),
    "BGR for RGB": ("objects|masks|features", in_encoder("pixels", "Gather", [2, 1, 0], axis=3)),
    "labels rotated": ("identity", in_json(names.MANIFEST, "labels", lambda n: n[1:] + n[:1])),
    "vocabulary reversed": ("identity", in_json(names.VOCABULARY, "words", lambda w: w[::-1])),
    "two words swapped": ("identity", in_json(names.VOCABULARY, "words", _last_two_swapped)),
    "another start token": ("identity", in_json(names.VOCABULARY, "start", lambda _: 2)),
    "special token allowed": ("identity", in_json(names.VOCABULARY, "banned", lambda b: b[:1])),
    "another default beam": (
        "identity",
        in_json(names.MANIFEST, "search_defaults", lambda given: given | {"beam_size": 2}),
    ),
    "decoder tensor perturbed": ("log-probabilities", perturb("from_layer1")),
    "one word's embedding": ("log-probabilities", perturb("embedding", 1, 2)),
    "ONNX decoder alone": ("log-probabilities", in_onnx_decoder),
    "activation scale x 8": ("objects|masks|features|quantisation", times_8),
}
