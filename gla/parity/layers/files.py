"""Each graph of a bundle, and its fused file, against the float graphs that they were made from."""

import contextlib

import numpy as np
import onnx
from numpy.typing import NDArray

from gla.bundle import manifest as names
from gla.bundle.reader import Bundle
from gla.kernels import native
from gla.kernels.cpu.network import input_name, output_name
from gla.parity.layers.comparison import Comparison
from gla.parity.layers.evaluation import Array, FloatRun, NodeRunner
from gla.parity.layers.fused import check_fused
from gla.parity.layers.graph import GraphCheck, compared_tensors
from gla.parity.layers.notes import Notes
from gla.parity.probe import load_graph
from gla.parity.tally import Report
from gla.runtime.protocols import Encoded

Graphs = dict[str, onnx.ModelProto]  # in fp32, under the names of their files


class LayerCheck:
    """Raises ReportedFault at the first layer that differs."""

    def __init__(self, bundle: Bundle, graphs: Graphs, threads: int, report: Report) -> None:
        self._bundle, self._graphs, self._threads, self.report = bundle, graphs, threads, report
        self._runner = NodeRunner(graphs[names.ENCODER], threads)

    def run(self, pixels: NDArray[np.uint8]) -> Encoded:
        """The float encoder's outputs."""
        manifest, random = self._bundle.manifest, np.random.default_rng(0)
        encoded = self.graph(names.ENCODER, pixels=pixels)
        if names.GPU_ENCODER in manifest.files:
            self.graph(names.GPU_ENCODER, pixels=pixels)
        with contextlib.suppress(native.NotCompiledError):  # then nothing runs the file
            if manifest.is_fused and native.library():
                self.fused(pixels[::2])
        memory = self.graph(names.DECODER_PREPARE, **{n: encoded[n] for n in ("features", "mask")})
        shape = len(pixels), manifest.decoder.hidden_width
        state = {name: random.uniform(-1, 1, shape).astype("f") for name in names.DECODER_STATE}
        words = random.integers(manifest.decoder.words, size=len(pixels))
        self.graph(names.DECODER_STEP, words=words, **state, **memory)
        return Encoded(**encoded)

    def graph(self, file: str, **inputs: Array) -> dict[str, Array]:
        """The float graph's outputs."""
        original = self._graphs[names.ENCODER if file == names.GPU_ENCODER else file].graph
        model = load_graph(self._bundle, file)
        expected = FloatRun(original, self._runner, inputs, compared_tensors(model.graph))
        comparison = Comparison(original, Notes.of(model), self.report.tally(file))
        return GraphCheck(model.graph, comparison, expected, self._runner).run(inputs)

    def fused(self, pixels: NDArray[np.uint8]) -> None:
        original = self._graphs[names.ENCODER].graph
        before = load_graph(self._bundle, names.FUSED_BEFORE)
        after = load_graph(self._bundle, names.FUSED_AFTER)
        notes = Notes.of(after)
        tallies = map(self.report.tally, names.FUSED_FILES)
        first, layers, last = (Comparison(original, notes, tally) for tally in tallies)
        first.outputs = set()  # it ends before the encoder does
        wanted = [name for operation in notes.operations for name, _ in operation["tensors"]]
        wanted += compared_tensors(before.graph) + compared_tensors(after.graph)
        photos = []
        for photo in pixels[:, None]:
            expected = FloatRun(original, self._runner, {"pixels": photo}, wanted)
            found = GraphCheck(before.graph, first, expected, self._runner).run({"pixels": photo})
            photos.append(([found[input_name(n)] for n in range(len(found))], expected))
        path = self._bundle.folder / names.FUSED_LAYERS
        results = check_fused(path, layers, photos, self._threads)
        for photo, (_, expected), matrices in zip(pixels[:, None], photos, results, strict=True):
            inputs = {"pixels": photo} | {output_name(n): part for n, part in enumerate(matrices)}
            GraphCheck(after.graph, last, expected, self._runner).run(inputs)
