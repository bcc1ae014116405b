"""Seeded fused networks, what numpy makes of them, and a tiny bundle that has one."""

import math
import shutil

import numpy as np
import onnx

from gla.bundle.manifest import ENCODER, GPU_ENCODER
from gla.bundle.reader import open_bundle
from gla.bundle.writer import seal
from gla.export.fused.operations import (
    ERF_GELU,
    NO_ACTIVATION,
    RELU,
    TANH_GELU,
    Kind,
    Operand,
    Operation,
    Window,
)
from gla.export.int8.calibration import Channels
from gla.export.int8.plan import calibrate
from gla.export.precision import float_graphs, write_rounded
from tests.support.pictures import pictures
from tests.support.stored import BUNDLE, DATA


def fused_bundle(folder):
    """The stored tiny model in int8, as today's export writes it."""
    manifest = open_bundle(DATA / "format-2" / "bundle-int8").manifest
    shutil.copytree(DATA / "format-2" / "bundle-int8", folder)
    (folder / GPU_ENCODER).unlink()
    graphs = float_graphs({ENCODER: onnx.load(BUNDLE / ENCODER)}, "int8")
    calibration = calibrate(graphs[ENCODER], pictures(7, (manifest.image_size,) * 2))
    write_rounded(folder, graphs, "int8", calibration, for_gpu=False)
    seal(folder, manifest)
    return folder


def normal(random, *shape):
    return random.standard_normal(shape, np.float32)


def random_step(random, kind, most=70):
    """Operations whose last is of `kind`, with odd sizes and any mix of the optional parts."""

    def size(limit=most):
        return int(random.integers(1, limit + 1))

    def operand(rows, columns):
        first = size(4) - 1
        whole = Operation(Kind.INPUT, rows, first + columns + size(3) - 1)
        if len(before) and random.random() < 0.3:
            whole.kind, whole.contents = Kind.CONSTANT, normal(random, rows, whole.columns)
        before.append(whole)
        return Operand(whole, first, columns)

    before = []
    if kind == Kind.ATTENTION:
        heads, rows, keys = size(5), size(), size()
        columns = heads * size()
        step = Operation(kind, rows, columns, operand(rows, columns), heads=heads)
        step.keys, step.values = operand(keys, columns), operand(keys, columns)
        step.score_scale = random.choice([0.1, 3])
        return [*before, step]

    rows = source_rows = size(4 * most)
    channels, window = random.choice([1 + size(3 * most), 64, 128]).item(), None
    if kind in (Kind.WINOGRAD, Kind.MAX_POOL) or (kind != Kind.ROWWISE and random.random() < 0.5):
        kernel, strides, dilations, padding = random.integers([1, 1, 1, 0], [4, 3, 3, 3], (2, 4)).T
        if kind == Kind.WINOGRAD:
            kernel[:], strides[:], dilations[:] = 3, 1, 1
        padding *= kind != Kind.MAX_POOL
        reach = (kernel - 1) * dilations + 1
        source_size = reach + random.integers(0, most if kind == Kind.WINOGRAD else 9, 2)
        result_size = (source_size + 2 * padding - reach) // strides + 1
        window = Window(source_size, result_size[1], kernel, strides, dilations, padding)
        rows, source_rows = int(result_size.prod()), int(source_size.prod())
    if kind == Kind.MAX_POOL:
        step = Operation(kind, rows, channels, operand(source_rows, channels), window)
        return [*before, step]
    columns = channels if kind == Kind.ROWWISE else size(2 * most)
    step = Operation(kind, rows, columns, operand(source_rows, channels), window)
    if not window:
        step.epsilon = 1e-5 if random.random() < 0.5 else None
        step.scales, step.shifts = 1 + normal(random, channels) / 4, normal(random, channels) / 2
    if kind != Kind.ROWWISE:
        taps = int(np.prod(window.kernel)) if window else 1
        step.weight = normal(random, columns, taps, channels) / np.float32(taps * channels) ** 0.5
        step.bias = normal(random, columns)
        ones = np.ones(channels, np.float32)
        step.statistics = Channels(4 * ones, ones, ones * step.shifts)
    if random.random() < 0.5:
        step.residual = operand(rows, columns)
    step.activation = [NO_ACTIVATION, RELU, TANH_GELU, ERF_GELU][size(4) - 1]
    return [*before, step]


def random_inputs(random, operations):
    return [normal(random, o.rows, o.columns) for o in operations if o.kind == Kind.INPUT]


def in_numpy(operations, inputs):
    """The last operation's result, in float64 and with nothing quantised."""
    results, inputs = {}, iter(inputs)

    def read(operand):
        return np.float64(results[operand.operation][:, operand.first :][:, : operand.columns])

    for operation in operations:
        if operation.kind == Kind.INPUT:
            results[operation] = next(inputs)
        elif operation.kind == Kind.CONSTANT:
            results[operation] = operation.contents
        else:
            compute = _attention if operation.kind == Kind.ATTENTION else _layer
            results[operation] = compute(operation, read)
    return results[operations[-1]]


def _attention(step, read):
    queries, keys, values = (
        np.stack(np.hsplit(read(part), step.heads))
        for part in (step.source, step.keys, step.values)
    )
    scores = queries @ keys.swapaxes(1, 2) * step.score_scale
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return np.hstack(list(weights / weights.sum(-1, keepdims=True) @ values))


def _layer(step, read):
    x = read(step.source)
    if step.epsilon is not None:
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + step.epsilon)
    x = x * step.scales + step.shifts
    if window := step.window:
        image = x.reshape(*window.source_size, -1)
        image = np.pad(image, [*((side, side) for side in window.padding), (0, 0)])
        reach = (window.kernel - 1) * window.dilations + 1
        patches = np.lib.stride_tricks.sliding_window_view(image, reach, (0, 1))
        (down, across), (tall, wide) = window.strides, window.dilations
        x = np.moveaxis(patches[::down, ::across, :, ::tall, ::wide], 2, -1).reshape(step.rows, -1)
    if step.kind == Kind.MAX_POOL:
        return x.reshape(step.rows, -1, step.columns).max(1)
    if step.weight is not None:
        x = x @ step.weight.reshape(step.columns, -1).T + step.bias
    if step.residual:
        x = x + read(step.residual)
    if step.activation == TANH_GELU:
        return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    if step.activation == ERF_GELU:
        return x / 2 * (1 + np.vectorize(math.erf)(x / np.sqrt(2)))
    return np.maximum(x, 0) if step.activation == RELU else x
