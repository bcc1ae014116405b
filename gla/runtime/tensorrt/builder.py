"""ONNX to a TensorRT engine. One strongly typed build serves TensorRT 10, 11 and RTX."""

import logging
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gla.bundle.reader import Bundle
from gla.core.artifacts import Artifact
from gla.errors import GlaError, WrongEngineError, one_line
from gla.kernels.cuda.gpu import Gpu
from gla.runtime.tensorrt.library import TensorRt

log = logging.getLogger("gla")


def cached_engine(
    tensorrt: TensorRt,
    bundle: Bundle,
    largest_batch: int,
    gpu: Gpu,
    check: Callable[[bytes], None],
    *,
    in_fp32: bool,
) -> bytes:
    """A new engine is cached only if `check` raises nothing."""
    name = bundle.manifest.gpu_encoder
    machine = {
        "TensorRT": tensorrt.version,
        "GPU": gpu.name,
        "GPU architecture": gpu.architecture,
        "platform": f"{platform.system()} {platform.machine()}",
    }
    facts = {**machine, "largest batch": largest_batch, "TF32": False, "probed": True}
    key = bundle.manifest.files[name][:16] + "-fp32" * in_fp32
    # So that each start does not spend minutes on building the same wrong engine.
    refusal = Artifact("TensorRT refusal", key, facts)

    def build() -> bytes:
        graph, timings = bundle.read(name), Artifact("TensorRT timing cache", "shared", machine)
        if in_fp32:
            from gla.runtime.half import widened

            graph = widened(graph)
        engine = build_engine(tensorrt, bundle.folder / name, largest_batch, timings, graph)
        try:
            check(engine)
        except WrongEngineError as error:
            refusal.write(f"{error} (delete the cache's tensorrt-refusals to try again)".encode())
            raise
        return engine

    with tensorrt.building:
        if reason := refusal.read():
            raise WrongEngineError(reason.decode())
        return Artifact("TensorRT engine", key, facts).read_or_build(build)


def build_engine(
    tensorrt: TensorRt,
    graph: Path,
    largest_batch: int,
    timings: Artifact,
    verified: bytes | None = None,
) -> bytes:
    """The graph's own types decide the precision. Its batch axis may be 1 to `largest_batch`.

    `verified` takes the file's place, where the engine will be cached under its checksum.
    """
    trt, checked = tensorrt.api, tensorrt.checked
    builder = tensorrt.start(trt.Builder, "builder")
    strongly_typed = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = checked(builder.create_network(strongly_typed), "make a network")
    parser = trt.OnnxParser(network, tensorrt.logger)
    serialised = verified or graph.read_bytes()  # the network points into it until the build ends
    if not parser.parse(serialised):
        errors = " | ".join(one_line(parser.get_error(i)) for i in range(parser.num_errors))
        raise GlaError(f"{tensorrt.version} could not parse {graph}: {errors}")

    config = checked(builder.create_builder_config(), "make a configuration")
    config.clear_flag(trt.BuilderFlag.TF32)  # it would keep only 10 bits of an fp32 input
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # lets the inspector show types
    config.add_optimization_profile(_batch_profile(builder, network, largest_batch))
    cache = _attach_timings(tensorrt, config, timings.read() or b"")

    engine = checked(
        builder.build_serialized_network(network, config), f"build {graph}", largest_batch
    )
    timings.write(bytes(checked(cache.serialize(), "save its timing cache")))
    return bytes(engine)


def _attach_timings(tensorrt: TensorRt, config: Any, saved: bytes) -> Any:
    """TensorRT refuses timings from a device that differs in any property, not only in name."""
    try:
        cache = tensorrt.checked(config.create_timing_cache(saved), "read its timing cache")
        is_attached = config.set_timing_cache(cache, ignore_mismatch=False)
        tensorrt.checked(is_attached, "use its timing cache")
    except GlaError as error:
        if not saved:
            raise
        log.warning("building with an empty timing cache, because %s", error)
        return _attach_timings(tensorrt, config, b"")
    return cache


def _batch_profile(builder: Any, network: Any, largest: int) -> Any:
    profile = builder.create_optimization_profile()
    for index in range(network.num_inputs):
        tensor = network.get_input(index)
        _, *rest = tensor.shape
        profile.set_shape(tensor.name, (1, *rest), (largest, *rest), (largest, *rest))
    return profile
