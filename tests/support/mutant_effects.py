"""How much a mutant changes the first result that it changes, when both files really run."""

import tempfile
from pathlib import Path

import numpy as np
import onnx

from gla.bundle.manifest import FUSED_BEFORE, FUSED_LAYERS
from gla.kernels.cpu.network import FusedNetwork
from gla.parity.layers.fused import FusedFile
from gla.parity.probe import Probe


def first_change(sound, damaged, file, pixels):
    """Over the result's length. `sound` and `damaged` are folders. None if ONNX Runtime refuses."""
    if file == FUSED_LAYERS:
        before = onnx.load(sound / FUSED_BEFORE)
        inputs = Probe(before, (tensor.name for tensor in before.graph.output)).run(pixels=pixels)
        runs = [_fused_results(folder / file, [*inputs.values()]) for folder in (sound, damaged)]
    else:
        model = onnx.load(sound / file)
        tensors = [name for node in model.graph.node for name in node.output]
        runs = [Probe(model, tensors, 1).run(pixels=pixels).values()]
        try:
            runs.append(Probe(onnx.load(damaged / file), tensors, 1).run(pixels=pixels).values())
        except Exception as error:  # then no runtime opens it either
            assert "[ONNXRuntimeError]" in str(error)  # noqa: PT017
            return None
    return next(filter(None, map(_change, *runs)), 0)


def _fused_results(path, inputs):
    """Of each operation in turn, from a copy of the file that ends there."""
    file = FusedFile(np.fromfile(path, np.uint8))
    with tempfile.TemporaryDirectory() as folder:
        file.data.tofile(copy := Path(folder) / path.name)
        for count, operation in enumerate(file.operations, 1):
            file.outputs[:], file.header["operations"] = operation["result"], count
            with copy.open("r+b") as start:
                start.writelines(
                    part.tobytes() for part in (file.header, file.inputs, file.outputs)
                )
            yield FusedNetwork(copy).run([inputs], 1)[0][0]


def _change(sound, damaged):
    if np.array_equal(sound, damaged):
        return 0
    if sound.shape != damaged.shape:
        return np.inf
    sound, damaged = np.float64(sound), np.float64(damaged)
    return np.nan_to_num(np.linalg.norm(damaged - sound) / np.linalg.norm(sound), nan=np.inf)
