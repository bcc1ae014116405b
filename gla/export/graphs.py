"""The reference's modules as ONNX graphs in which only the batch axis is dynamic."""

import ast
import contextlib
import gc
import hashlib
import io
import logging
import math
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx
import onnx_ir
import onnxscript.optimizer
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass, NameFixPass
from torch import Tensor, nn

from gla.bundle.manifest import DECODER_MEMORY, DECODER_STATE, ENCODER_OUTPUTS, KEYWORD_OUTPUTS
from gla.errors import GlaError
from gla.model.decoder import AttentionDecoder, Memory, State
from gla.model.encoders.base import Encoder
from gla.parity.operators import shape_faults
from gla.runtime.onnx_session import import_onnxruntime

OPSET = 20  # the highest that every TensorRT 10 takes
TRACED_BATCH = 2  # torch.export would fix an axis of 1
SMALLEST_SHARED = 2**16  # values. A smaller weight keeps its own name, for error messages.


class _Prepare(nn.Module):
    def __init__(self, decoder: AttentionDecoder) -> None:
        super().__init__()
        self.decoder = decoder

    def forward(self, features: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.decoder.prepare(features, mask))


class _Step(_Prepare):
    """Each hypothesis is a row of the batch, so that the beam size is not an axis."""

    def forward(self, words: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
        state = State(*(part[:, None] for part in tensors[: len(DECODER_STATE)]))
        memory = Memory(*tensors[len(DECODER_STATE) :])
        log_probabilities, attention, state = self.decoder.step(words[:, None], state, memory)
        return tuple(part[:, 0] for part in (log_probabilities, attention, *state))


def encoder_graph(encoder: Encoder) -> onnx.ModelProto:
    return optimise(trace_encoder(encoder))


def decoder_graphs(decoder: AttentionDecoder, rows: int) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    """The prepare graph and the step graph."""
    prepare, step = trace_decoder(decoder, rows)
    return optimise(prepare), optimise(step)


def trace_encoder(encoder: Encoder) -> onnx.ModelProto:
    """Until it is optimised, a graph holds the module's weights unchanged."""
    size = encoder.config.image_size
    pixels = torch.zeros(TRACED_BATCH, size, size, 3, dtype=torch.uint8)
    outputs = ENCODER_OUTPUTS + (KEYWORD_OUTPUTS if encoder.confidence else ())
    return _store_copies_once(trace(encoder, {"pixels": pixels}, outputs))


@torch.no_grad()
def trace_decoder(decoder: AttentionDecoder, rows: int) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    features = torch.zeros(TRACED_BATCH, rows, decoder.config.feature_width)
    mask = torch.ones(TRACED_BATCH, rows, dtype=torch.bool)
    step_inputs = {
        "words": torch.zeros(TRACED_BATCH, dtype=torch.int64),
        **{name: torch.zeros(TRACED_BATCH, decoder.config.hidden_width) for name in DECODER_STATE},
        **dict(zip(DECODER_MEMORY, decoder.prepare(features, mask), strict=True)),
    }
    step_outputs = ("log_probabilities", "attention", *(f"next_{name}" for name in DECODER_STATE))
    return (
        trace(_Prepare(decoder), {"features": features, "mask": mask}, DECODER_MEMORY),
        trace(_Step(decoder), step_inputs, step_outputs),
    )


def optimise(traced: onnx.ModelProto) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as folder, _quiet():
        onnx.save(traced, path := Path(folder) / "traced.onnx")
        del traced  # each step holds the weights a few times over
        optimised = onnxscript.optimizer.optimize(onnx_ir.load(_fold_constants(path)))
    optimised.opset_imports.clear()
    optimised.opset_imports[""] = OPSET
    ClearMetadataAndDocStringPass()(optimised)  # its stack traces hold the user's paths
    model: onnx.ModelProto = onnx_ir.to_proto(optimised)
    del optimised
    gc.collect()  # its nodes refer to each other
    for tensor in (*model.graph.input, *model.graph.output):
        if (axis := tensor.type.tensor_type.shape.dim[0]).dim_param:
            axis.dim_param = "batch"
    for fault in shape_faults(model):
        raise GlaError(fault)
    return model


def trace(module: nn.Module, inputs: dict[str, Tensor], outputs: Sequence[str]) -> onnx.ModelProto:
    shapes = torch.export.ShapesCollection()
    batch = torch.export.Dim("batch")
    for tensor in inputs.values():
        shapes[tensor] = {0: batch}
    with _quiet():
        traced = torch.export.export(module.eval(), tuple(inputs.values()), dynamic_shapes=shapes)
        program = torch.onnx.export(
            traced,
            input_names=list(inputs),
            output_names=list(outputs),
            opset_version=OPSET,
            optimize=False,  # it takes far less time after the constants are folded
            verbose=False,
        )
    assert program is not None
    del program.model.graph.outputs[len(outputs) :]  # those that are None
    NameFixPass()(program.model)  # a buffer and a node may share a name
    return _named_by_module(program.model_proto)


def _named_by_module(model: onnx.ModelProto) -> onnx.ModelProto:
    """So that an error message can name the layer."""
    for node in model.graph.node:
        notes = {note.key: note.value for note in node.metadata_props}
        *modules, _ = ast.literal_eval(notes.get("pkg.torch.onnx.name_scopes", "['']"))
        node.name = "/".join([*filter(None, modules[-1:]), node.name])
    return model


def _store_copies_once(model: onnx.ModelProto) -> onnx.ModelProto:
    """A detector that was fitted on a frozen VGG16 repeats 0.5 GB of the scene network."""
    weights = model.graph.initializer
    first_with: dict[object, str] = {}
    originals: dict[str, str] = {}
    for index in reversed(range(len(weights))):
        weight = weights[index]
        if math.prod(weight.dims) >= SMALLEST_SHARED and weight.HasField("raw_data"):
            content = weight.data_type, *weight.dims, hashlib.sha256(weight.raw_data).digest()
            if first_with.setdefault(content, weight.name) != weight.name:
                originals[weight.name] = first_with[content]
                del weights[index]
    for node in model.graph.node:
        node.input[:] = [originals.get(name, name) for name in node.input]
    return model


def _fold_constants(path: Path) -> Path:
    """The basic level writes only standard operators."""
    onnxruntime, folded = import_onnxruntime(), path.with_name("folded.onnx")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level, options.optimized_model_filepath = 3, str(folded)
    options.add_session_config_entry("session.disable_prepacking", "1")
    onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return folded


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of its own internals, and buries an error under the failed trace."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
