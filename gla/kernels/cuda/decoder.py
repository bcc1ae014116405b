"""The fused CUDA decoder: a whole search is one graph launch and one copy back to the host."""

import ctypes
import itertools
import math
from ctypes import c_void_p
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gla.core.folded import DecoderShape, FoldedWeights
from gla.core.search import Hypothesis, SearchOptions
from gla.core.vocabulary import Vocabulary
from gla.errors import GpuMemoryError
from gla.kernels import native
from gla.kernels.arrays import Beams, Features, Forced, check_photos
from gla.kernels.cuda.compiler import cached_cubin
from gla.kernels.cuda.gpu import DeviceArray, Gpu, Mirror
from gla.kernels.cuda.graphs import Graphs, wants_dependent_launch
from gla.kernels.cuda.launcher import Launch, Launcher, call_planner


class Capacity(NamedTuple):
    photos: int
    beam: int
    steps: int


class _Buffers(NamedTuple):
    capacity: Capacity
    workspace: native.Handle
    features: Mirror
    mask: Mirror
    banned: Mirror
    results: Mirror


class FusedCudaDecoder:
    """Safe to share between threads. Memory grows to the largest search yet, and is then reused."""

    name = "fused-cuda"

    def __init__(
        self,
        shape: DecoderShape,
        weights: FoldedWeights,
        precision: str,
        vocabulary: Vocabulary,
        gpu: Gpu,
    ) -> None:
        self._shape, self._vocabulary, self._gpu = shape, vocabulary, gpu
        self._model = native.Handle("gla_cuda_close")
        self._buffers: _Buffers | None = None
        structs = native.model_structs(shape, weights, precision, vocabulary)
        dependent_launch, cubin = wants_dependent_launch(gpu), cached_cubin(gpu.architecture)
        with gpu.current():
            self._pool, self._scratch, model_pool = (gpu.new_pool() for _ in range(3))
            self._launcher = gpu.own(Launcher(gpu, cubin))
            self._graphs = gpu.own(Graphs(gpu, cubin, dependent_launch))
            model = ctypes.byref(self._model.pointer)
            self._launcher.run(
                call_planner(
                    "gla_cuda_open",
                    *structs,
                    dependent_launch,
                    model_pool,
                    self._scratch,
                    model,
                    Launch,
                )
            )
            self._scratch.release()

    def search(
        self, features: Features, mask: NDArray[np.bool_], options: SearchOptions
    ) -> list[list[Hypothesis]]:
        check_photos(self._shape, features, mask)
        rules = options.tokenised(self._vocabulary)
        if not (count := len(mask)):
            return []
        needed = Capacity(count, options.beam_size, options.max_length)
        shapes, offsets = self._results_layout(needed)
        with self._gpu.current():
            buffers = self._reserve(needed)
            photos, results = self._stage(buffers, features, mask), buffers.results
            if rules.banned:
                self._upload(buffers.banned, np.array(rules.banned), np.int32)

            def plan() -> list[Launch]:
                addresses = (results.address + offset for offset in offsets[:-1])
                return call_planner(
                    "gla_cuda_plan_search",
                    buffers.workspace.pointer,
                    photos,
                    native.options_struct(rules),
                    c_void_p(buffers.banned.address),
                    native.Beams(**dict(zip(Beams._fields, addresses, strict=True))),
                    Launch,
                )

            self._graphs.replay((count, rules, photos.features, photos.mask), plan)
            self._gpu.stream.download(results.host[: offsets[-1]], results.address)
            self._gpu.stream.wait()
            types = (np.float32, np.int32, np.int32, np.float32, np.float32)
            return Beams(*map(results.view, shapes, types, offsets)).hypotheses(options)

    def force(
        self, features: Features, mask: NDArray[np.bool_], words: NDArray[np.integer]
    ) -> Forced:
        check_photos(self._shape, features, mask)
        forced = Forced.allocate(len(mask), words, self._shape)
        stream = self._gpu.stream
        with self._gpu.current():
            buffers = self._reserve(Capacity(len(mask), 1, words.shape[1]))
            try:
                inputs = self._scratch.allocate(
                    4 * words.size, np.ascontiguousarray(words, np.int32)
                )
                outputs = {n: self._scratch.allocate(a.nbytes) for n, a in forced._asdict().items()}
                plan = call_planner(
                    "gla_cuda_plan_force",
                    buffers.workspace.pointer,
                    self._stage(buffers, features, mask),
                    native.Forcing(length=words.shape[1], words=inputs, **outputs),
                    Launch,
                )
                self._launcher.run(plan)
                for part, address in zip(forced, outputs.values(), strict=True):
                    stream.download(part, address)
            finally:
                self._scratch.release()
        return forced

    def _results_layout(self, size: Capacity) -> tuple[list[tuple[int, ...]], list[int]]:
        """The shapes of `Beams`, and their byte offsets in one buffer, then its end."""
        shapes = [size[:2], size[:2], size[:], (*size, self._shape.features), size[:]]
        return shapes, [0, *itertools.accumulate(4 * math.prod(shape) for shape in shapes)]

    def _reserve(self, needed: Capacity) -> _Buffers:
        if self._buffers:
            needed = Capacity(*map(max, needed, self._buffers.capacity))
            if needed == self._buffers.capacity:
                return self._buffers
        self._buffers = None
        self._graphs.forget()
        self._pool.release()
        workspace = native.Handle("gla_cuda_close_workspace")
        rows = needed.photos * self._shape.features
        try:
            call_planner(
                "gla_cuda_open_workspace",
                self._model.pointer,
                *map(int, needed),
                self._pool,
                ctypes.byref(workspace.pointer),
            )
            sizes = (
                4 * rows * self._shape.feature_width,
                rows,
                4 * self._shape.words,
                self._results_layout(needed)[1][-1],
            )
            self._buffers = _Buffers(needed, workspace, *map(self._pool.mirror, sizes))
        except self._gpu.driver.MemoryError as error:
            self._pool.release()
            raise GpuMemoryError.at_batch(needed.photos, "decoder") from error
        return self._buffers

    def _stage(
        self, buffers: _Buffers, features: Features, mask: NDArray[np.bool_]
    ) -> native.Photos:
        """The device addresses of the features and the mask, uploading what is on the host."""
        if isinstance(features, DeviceArray):
            address = features.address
        else:
            address = self._upload(buffers.features, np.asarray(features), np.float32)
        flags = self._upload(buffers.mask, mask, np.bool_)
        return native.Photos(count=len(mask), features=address, mask=flags)

    def _upload(self, mirror: Mirror, array: NDArray[Any], dtype: type) -> int:
        pinned = mirror.view(array.shape, dtype)
        pinned[...] = array
        self._gpu.stream.upload(mirror.address, pinned)
        return mirror.address
