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
from gla.parity.probe import Probe
from gla.runtime.protocols import Encoded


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

    damage.tensor = tensor
    return damage


def on_outputs(damage, encoder, threshold, folder):
    """`encoder`, with a `damage` to the graph's outputs done to its results; else None."""
    if getattr(damage, "tensor", None) not in names.ENCODER_OUTPUTS:
        return None

    def encode(pixels):
        found = encoder.encode(pixels)._asdict()
        nodes = [helper.make_node("Identity", [f"sound_{name}"], [name]) for name in found]
        ends = ([described(f"{p}{name}", v) for name, v in found.items()] for p in ("sound_", ""))
        graph, opsets = helper.make_graph(nodes, "outputs", *ends), [helper.make_opsetid("", 18)]
        onnx.save(
            helper.make_model_gen_version(graph, opset_imports=opsets), folder / names.ENCODER
        )
        damage(folder)
        probe = Probe(onnx.load(folder / names.ENCODER), found)
        damaged = Encoded(**probe.run(**{f"sound_{name}": v for name, v in found.items()}))
        if damage.tensor == "scores":  # in the whole graph, the mask is made of them
            damaged.mask[:, 1 : 1 + damaged.scores.shape[1]] = damaged.scores >= threshold
        return damaged

    return type("DamagedEncoder", (), {"name": encoder.name, "encode": staticmethod(encode)})()


def described(name, array):
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element, array.shape)


def mean_off_by(grey_levels):
    """As if the normalisation's mean were that much lower."""

    def damage(folder):
        with editing_graph(folder / names.ENCODER) as graph:
            for cast in [node for node in graph.node if "pixels" in node.input[:1]]:
                if cast.op_type == "Cast":
                    element = helper.tensor_dtype_to_np_dtype(
                        helper.get_node_attr_value(cast, "to")
                    )
                    intercept(graph, cast.output[0], "Add", element.type(grey_levels))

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


def _first_box_nan(rows, is_object):
    return np.float32(np.where(rows[is_object] == 1, np.nan, 1))[:, None]


def _is_noun(rows, is_object):
    return (rows > 0) & ~is_object


def _best_noun_repeated(rows, is_object):
    return np.minimum(rows, 1 + is_object.sum())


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
    "one box NaN": ("objects", in_encoder("boxes", "Mul", _first_box_nan)),
    "scores x 0.75": ("objects", in_encoder("scores", "Mul", np.float32(0.75))),
    "label numbers + 1": ("objects", in_encoder("labels", "Add", np.int64(1))),
    "BGR for RGB": ("objects|masks|features", in_encoder("pixels", "Gather", [2, 1, 0], axis=3)),
    "mean not subtracted": ("objects|masks|features", mean_off_by(115)),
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

# Only measured, on the default model: they need its noun rows, or show what the gate lets pass.
MILD_MUTANTS = {
    "noun rows zeroed": ("features", scaled_rows(0, _is_noun)),
    "last noun row zeroed": ("features", scaled_rows(0, lambda rows, _: rows == rows[-1])),
    "noun rows masked": ("masks", in_encoder("mask", "And", lambda *rows: ~_is_noun(*rows))),
    "best noun repeated": (
        "features",
        in_encoder("features", "Gather", _best_noun_repeated, axis=1),
    ),
    "scores x 0.9": ("objects", in_encoder("scores", "Mul", np.float32(0.9))),
    "mean off by 10%": ("objects|features", mean_off_by(25)),
}
