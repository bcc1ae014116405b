"""Two bundles of the same shapes, and putting one in the other's place."""

import shutil

import onnx
from onnx import numpy_helper
from safetensors.numpy import load_file, save_file

from gla.bundle.reader import open_bundle
from gla.bundle.writer import seal
from tests.support.stored import BUNDLE


def twins(folder):
    """Their encoders differ and so do their decoders, so a mixture captions as neither does."""
    first, second = (shutil.copytree(BUNDLE, folder / name) for name in ("first", "second"))
    graph = onnx.load(second / "encoder.onnx")
    for tensor in graph.graph.initializer:
        if len(tensor.dims) == 2 and tensor.data_type == onnx.TensorProto.FLOAT:
            values = numpy_helper.to_array(tensor)
            tensor.CopyFrom(numpy_helper.from_array(values * 0.8, tensor.name))
    onnx.save(graph, second / "encoder.onnx")
    weights = load_file(second / "decoder.safetensors")
    save_file({name: w * 0.8 for name, w in weights.items()}, second / "decoder.safetensors")
    seal(second, open_bundle(first).manifest)
    return first, second


def swap(one, other):
    aside = one.rename(one.with_name("aside"))
    other.rename(one)
    aside.rename(other)
