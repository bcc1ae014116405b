"""What tracing a user's encoder needs, which was not written with ONNX or TensorRT in mind."""

import logging
import re
import sysconfig
import traceback
from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, helper
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gla.errors import CheckpointError, GlaError
from gla.export.graphs import encoder_graph
from gla.importing.own_encoder import OwnEncoder

log = logging.getLogger("gla")
# Each gives the same values from floats as from bytes.
_MOVING_OPERATORS = {
    "Concat",
    "Expand",
    "Gather",
    "GatherND",
    "Identity",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
}


def own_encoder_graph(encoder: OwnEncoder) -> onnx.ModelProto:
    try:
        with _PastNormalizeCheck():
            graph = encoder_graph(encoder)
    except Exception as error:  # from the user's code, or any layer of the exporter
        raise CheckpointError(
            f"the encoder {encoder.config.name} cannot be traced{_place(error)}: {_why(error)}"
        ) from error
    return _with_cast_first(graph)


class _PastNormalizeCheck(TorchFunctionMode):
    """torchvision's `normalize` asks whether a std is zero, which a trace cannot tell. None is."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__bool__:
            for frame, _ in traceback.walk_stack(None):
                module = frame.f_globals.get("__name__", "")
                if frame.f_code.co_name == "normalize" and module.startswith("torchvision."):
                    return False
        return func(*args, **kwargs or {})


def _why(error: BaseException) -> str:
    while error.__cause__ and not isinstance(error, GlaError):
        error = error.__cause__
    text = str(error).strip()
    if re.search("Constraints violated|specialized", text):
        return "its code fixes the batch size; write x.shape[0] for len(x), and loop over no batch"
    remedy = "no shape and no branch may depend on the pixels; use topk and a mask"
    if "data-dependent" in text:
        return f"a tensor's values decide what the code does, but {remedy}"
    if isinstance(error, GlaError):
        return f"{text}; {remedy}"
    return f"{type(error).__name__}: {next(iter(text.splitlines()), ''):.300}"


def _place(error: Exception) -> str:
    """The innermost line that is in no installed library."""
    libraries = (
        *map(sysconfig.get_path, ("stdlib", "purelib")),
        f"{Path(__file__).parents[1]}/",
        "<",
    )
    places = [
        f" at line {frame.lineno} of {frame.filename}"
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(libraries)
    ]
    return places[-1] if places else ""


def _with_cast_first(model: onnx.ModelProto) -> onnx.ModelProto:
    """TensorRT takes uint8 only as the input of a cast, and most encoders transpose it first.

    The graph is changed in place, so that what only moves the pixels moves floats.
    """
    graph = model.graph
    pixels = graph.input[0].name
    moved, movers = {pixels}, []
    for node in graph.node:
        if moved.isdisjoint(node.input) or node.op_type in ("Cast", "Shape"):
            continue
        data = node.input if node.op_type == "Concat" else node.input[:1]
        if node.op_type not in _MOVING_OPERATORS or not moved.issuperset(data):
            log.warning(
                "the encoder computes on uint8 in %s (%s), which TensorRT rejects; for a GPU, "
                "start with pixels.float()",
                node.name,
                node.op_type,
            )
            return model
        moved.update(node.output)
        movers.append(node)
    if not movers:
        return model
    floats = f"{pixels}/float"
    for node in movers:
        node.input[:] = [floats if name == pixels else name for name in node.input]
    for tensor in graph.value_info:
        if tensor.name in moved - {pixels}:
            tensor.type.tensor_type.elem_type = TensorProto.FLOAT
    graph.node.insert(0, helper.make_node("Cast", [pixels], [floats], to=TensorProto.FLOAT))
    return model
