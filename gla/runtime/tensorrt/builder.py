"""ONNX to a TensorRT engine. One strongly typed build serves TensorRT 10, 11 and RTX."""

import platform
from pathlib import Path
from typing import Any, NamedTuple

from gla.core.artifacts import Artifact
from gla.errors import GlaError, one_line
from gla.runtime.tensorrt.library import TensorRt

# TF32 would keep only 10 bits of an "fp32" product's inputs.
USES_TF32 = False


class Target(NamedTuple):
    gpu: str
    architecture: str


def cached_engine(
    tensorrt: TensorRt, graph: Path, graph_sha256: str, largest_batch: int, target: Target
) -> bytes:
    machine = {
        "TensorRT": tensorrt.version,
        "GPU": target.gpu,
        "GPU architecture": target.architecture,
        "platform": f"{platform.system()} {platform.machine()}",
    }
    facts = {**machine, "largest batch": largest_batch, "TF32": USES_TF32}
    timings = Artifact("TensorRT timing cache", "shared", machine)
    with tensorrt.building:
        cached = Artifact("TensorRT engine", graph_sha256[:16], facts)
        return cached.read_or_build(lambda: build_engine(tensorrt, graph, largest_batch, timings))


def build_engine(tensorrt: TensorRt, graph: Path, largest_batch: int, timings: Artifact) -> bytes:
    """The graph's own types decide the precision. Its batch axis may be 1 to `largest_batch`."""
    trt, checked = tensorrt.api, tensorrt.checked
    tensorrt.forget_log()
    builder = checked(trt.Builder(tensorrt.logger), "start its builder")
    strongly_typed = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = checked(builder.create_network(strongly_typed), "make a network")
    parser = trt.OnnxParser(network, tensorrt.logger)
    serialised = graph.read_bytes()  # the network may point into it until the build ends
    if not parser.parse(serialised):
        errors = " | ".join(one_line(parser.get_error(i)) for i in range(parser.num_errors))
        raise GlaError(f"{tensorrt.version} could not parse {graph}: {errors}")

    config = checked(builder.create_builder_config(), "make a configuration")
    if not USES_TF32:
        config.clear_flag(trt.BuilderFlag.TF32)
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # lets the inspector show types
    config.add_optimization_profile(_batch_profile(builder, network, largest_batch))
    cache = checked(config.create_timing_cache(timings.read() or b""), "read its timing cache")
    checked(config.set_timing_cache(cache, ignore_mismatch=False), "use its timing cache")

    engine = checked(
        builder.build_serialized_network(network, config), f"build {graph}", largest_batch
    )
    timings.write(bytes(checked(cache.serialize(), "save its timing cache")))
    return bytes(engine)


def _batch_profile(builder: Any, network: Any, largest: int) -> Any:
    profile = builder.create_optimization_profile()
    for index in range(network.num_inputs):
        tensor = network.get_input(index)
        _, *rest = tensor.shape
        profile.set_shape(tensor.name, (1, *rest), (largest, *rest), (largest, *rest))
    return profile
