"""Each graph of a bundle, and its fused file, against the float graphs that they were made from."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from gla.bundle import manifest as names
from gla.bundle.reader import Bundle
from gla.kernels import native
from gla.kernels.cpu.network import input_name, output_name
from gla.parity.layers.comparison import Comparison, LayerFault
from gla.parity.layers.evaluation import Array, FloatRun, NodeRunner
from gla.parity.layers.fused import check_fused
from gla.parity.layers.graph import GraphCheck, compared_tensors
from gla.parity.layers.notes import Notes
from gla.parity.probe import load_graph
from gla.parity.tally import Tally
from gla.runtime.protocols import Encoded


class LayerCheck:
    def __init__(self, bundle: Bundle, graphs: Mapping[str, onnx.ModelProto], threads: int) -> None:
        """`graphs` are in fp32, under the names of their files."""
        self._bundle, self._graphs, self._threads = bundle, graphs, threads
        self._runner = NodeRunner(graphs[names.ENCODER], threads)
        self.tallies: list[Tally] = []

    def run(self, pixels: NDArray[np.uint8]) -> Encoded | None:
        """The float encoder's outputs; or None, at the first fault."""
        manifest, random = self._bundle.manifest, np.random.default_rng(0)
        with contextlib.suppress(LayerFault):
            encoded = self.graph(names.ENCODER, pixels=pixels)
            if names.GPU_ENCODER in manifest.files:
                self.graph(names.GPU_ENCODER, pixels=pixels)
            with contextlib.suppress(native.NotCompiledError):  # then nothing runs the file
                if manifest.is_fused and native.library():
                    self.fused(pixels[::2])
            inputs = {name: encoded[name] for name in ("features", "mask")}
            memory = self.graph(names.DECODER_PREPARE, **inputs)
            shape = len(pixels), manifest.decoder.hidden_width
            state = {n: random.uniform(-1, 1, shape).astype("f") for n in names.DECODER_STATE}
            words = random.integers(manifest.decoder.words, size=len(pixels))
            self.graph(names.DECODER_STEP, words=words, **state, **memory)
            return Encoded(**encoded)
        return None

    def graph(self, file: str, **inputs: Array) -> dict[str, Array]:
        """The float graph's outputs."""
        original = self._graphs[names.ENCODER if file == names.GPU_ENCODER else file].graph
        model = load_graph(self._bundle, file)
        expected = FloatRun(original, self._runner, inputs, compared_tensors(model.graph))
        comparison = self._comparison(file, original, Notes.of(model))
        return self._outputs(model.graph, comparison, expected, inputs)

    def fused(self, pixels: NDArray[np.uint8]) -> None:
        original = self._graphs[names.ENCODER].graph
        before, after = (
            load_graph(self._bundle, f) for f in (names.FUSED_BEFORE, names.FUSED_AFTER)
        )
        notes = Notes.of(after)
        first, layers, last = (self._comparison(f, original, notes) for f in names.FUSED_FILES)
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
            self._outputs(after.graph, last, expected, inputs)

    def _outputs(
        self,
        graph: onnx.GraphProto,
        comparison: Comparison,
        expected: FloatRun,
        inputs: Mapping[str, Array],
    ) -> dict[str, Any]:
        found = GraphCheck(graph, comparison, expected, self._runner).run(inputs)
        made = {name for node in graph.node for name in node.output}.intersection(found)
        for name in comparison.outputs.intersection(comparison.makers) - made:
            comparison.refuse(comparison.layer(name), f"no node makes the output {name}")
        return found

    def _comparison(self, file: str, original: onnx.GraphProto, notes: Notes) -> Comparison:
        self.tallies.append(Tally(file, self._bundle.manifest.precision))
        return Comparison(original, notes, self.tallies[-1])
