"""The least time that work can take here, by measured bandwidth and arithmetic rate."""

import math
import timeit
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from gla.benchmarks.reports.report import Row
from gla.benchmarks.speed.engines.base import start_torch
from gla.core.folded import DecoderShape
from gla.core.search import SearchOptions
from gla.kernels.cpu import network
from gla.runtime.onnx_session import import_onnxruntime
from gla.runtime.settings import Settings

WEIGHT_BYTES = {"fp32": 4, "fp16": 2, "int8": 1}
_BYTES_A_TRY = {"cpu": 1 << 28, "cuda": 1 << 31}  # far more than any cache
_PRODUCT_SIZE = {"cpu": 1024, "cuda": 8192}
_SMALLEST_BUFFER = 1 << 20  # under this, starting a sum takes longer than reading
_TRIES = 7


def weights_of(shape: DecoderShape) -> tuple[int, int]:
    """How many a photo's row is multiplied by once, and how many a hypothesis is at each step."""
    sizes = {name: math.prod(axes) for name, axes in shape.tensor_shapes().items()}
    return (
        sizes["from_features"] + sizes["context_gates"],
        sizes["from_layer1"] + sizes["from_layer2"],
    )


def roofline_of(
    shape: DecoderShape,
    precision: str,
    batch: int,
    options: SearchOptions,
    bytes_per_second: float,
    operations_per_second: float,
) -> Row:
    """Each pass over weights takes the longer of reading them and of multiplying by them."""
    once, each_step = weights_of(shape)
    later_steps = [(each_step, batch * options.beam_size)] * (options.max_length - 1)
    passes = [(once, batch * shape.features), (each_step, batch), *later_steps]
    reads = [1000 * count * WEIGHT_BYTES[precision] / bytes_per_second for count, _ in passes]
    sums = [1000 * 2 * count * rows / operations_per_second for count, rows in passes]
    return {
        "floor_ms": sum(map(max, reads, sums)),
        "floor_bound": "memory" if reads[-1] > sums[-1] else "arithmetic",
        "bandwidth_gb_s": bytes_per_second / 1e9,
        "arithmetic_gop_s": operations_per_second / 1e9,
    }


def measured_roofline(
    shape: DecoderShape, precision: str, batch: int, options: SearchOptions, settings: Settings
) -> Row:
    # Weights that are read at every step may stay in a cache, and so may a buffer of their size.
    weights = max(weights_of(shape)[1] * WEIGHT_BYTES[precision], _SMALLEST_BUFFER)
    bandwidth = max(_read_rate(size, settings) for size in (weights, _BYTES_A_TRY[_kind(settings)]))
    is_widened = precision == "fp16" and not settings.needs_gpu
    arithmetic = _product_rate("fp32" if is_widened else precision, settings)
    return roofline_of(shape, precision, batch, options, bandwidth, arithmetic)


def int8_peak(threads: int) -> float:
    """Operations a second. ONNX Runtime's is the higher with AMX, which gla does not use."""
    return max(2 * network.int8_peak(threads), _int8_product_rate(threads))


@cache
def _read_rate(size: int, settings: Settings) -> float:
    """Bytes a second, from a buffer of `size` bytes."""
    values = start_torch(settings).ones(size // 4096, 1024, device=settings.device)
    vector, passes = values[0].clone(), max(1, _BYTES_A_TRY[_kind(settings)] // size)

    def rate(read: Callable[[], Any]) -> float:
        seconds = _least_seconds(lambda: [read() for _ in range(passes)][-1].cpu())
        return passes * int(values.nbytes) / seconds

    # Which of the two reads faster depends on the CPU.
    return max(rate(values.sum), rate(lambda: values @ vector))


@cache
def _product_rate(precision: str, settings: Settings) -> float:
    """Operations a second, two for each multiply-add, in a tuned library's large product."""
    if precision == "int8":
        return _int8_product_rate(settings.thread_count)
    torch, size = start_torch(settings), _PRODUCT_SIZE[_kind(settings)]
    dtype = torch.float16 if precision == "fp16" else torch.float32
    left, right, out = torch.rand(3, size, size, dtype=dtype, device=settings.device)
    return 2 * size**3 / _least_seconds(lambda: torch.mm(left, right, out=out)[0, 0].item())


def _int8_product_rate(threads: int) -> float:
    """Operations a second in ONNX Runtime's large product: PyTorch's is fast only with VNNI."""
    import onnx

    size = _PRODUCT_SIZE["cpu"]
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 20]> product (uint8[{size}, {size}] left) '
        f"=> (int32[{size}, {size}] out) {{ out = MatMulInteger (left, right) }}"
    )
    left = np.ones((size, size), np.uint8)
    model.graph.initializer.append(onnx.numpy_helper.from_array(left.astype(np.int8), "right"))
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    return 2 * size**3 / _least_seconds(lambda: session.run(None, {"left": left}))


def _kind(settings: Settings) -> str:
    return "cuda" if settings.needs_gpu else "cpu"


def _least_seconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, number=1, repeat=_TRIES))
