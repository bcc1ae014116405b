"""What TensorRT needs of a graph, as far as that can be told without a GPU."""

from collections.abc import Iterator

import onnx
from onnx import numpy_helper

from gla.bundle.reader import Bundle
from gla.parity.probe import load_graph
from gla.parity.tally import Report

LARGEST_TOP_K = 3840
# It rejects these, or cannot capture them in a CUDA graph. Their shapes depend on the data.
FORBIDDEN_OPERATORS = {
    "If",
    "Loop",
    "NonMaxSuppression",
    "NonZero",
    "RoiAlign",
    "Scan",
    "SequenceAt",
}
# The others of opset 20 that onnx-tensorrt's operators.md lists.
_SUPPORTED = """
Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization
BlackmanWindow Cast CastLike Ceil Celu Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos
Cosh CumSum DeformConv DepthToSpace DequantizeLinear Div Dropout Einsum Elu Equal Erf Exp Expand
EyeLike Flatten Floor Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalLpPool
GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization GRU HammingWindow HannWindow
HardSigmoid HardSwish Hardmax Identity InstanceNormalization IsInf IsNaN LayerNormalization
LeakyRelu Less LessOrEqual Log LogSoftmax LRN LSTM LpNormalization LpPool MatMul Max MaxPool Mean
MeanVarianceNormalization Min Mish Mod Mul Neg Not OneHot Or Pad Pow PRelu QuantizeLinear Range
Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
ReduceSum ReduceSumSquare Relu Reshape Resize ReverseSequence RNN Round STFT ScatterElements
ScatterND Selu Shape Shrink Sigmoid Sign Sin Sinh Size Slice Softmax Softplus Softsign SpaceToDepth
Split Sqrt Squeeze Sub Sum Tan Tanh ThresholdedRelu Tile TopK Transpose Trilu Unsqueeze Where Xor
"""
TENSORRT_OPERATORS = frozenset(_SUPPORTED.split())


def shape_faults(model: onnx.ModelProto) -> Iterator[str]:
    """What no graph of a bundle may have, on any device: only the batch axis may vary."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type in FORBIDDEN_OPERATORS or node.domain not in ("", "ai.onnx"):
            yield f"{node.name} is a {node.op_type}, which a bundle may not hold"
        if node.op_type == "TopK":
            k = constants.get(node.input[1])
            if k is None or numpy_helper.to_array(k).item() > LARGEST_TOP_K:
                yield f"{node.name} must take a fixed K of at most {LARGEST_TOP_K}"
    for tensor in (*model.graph.input, *model.graph.output):
        batch, *others = tensor.type.tensor_type.shape.dim
        if not batch.dim_param or not all(axis.HasField("dim_value") for axis in others):
            yield f"the batch must be the one dynamic axis of {tensor.name}"


def check_operators(bundle: Bundle, report: Report) -> None:
    """Only int8 has a graph for TensorRT alone. In other precisions a CPU can still run it."""
    if bundle.manifest.is_cpu_only:
        return
    file = bundle.manifest.gpu_encoder
    model, tally = load_graph(bundle, file), report.tally(file)
    for fault in shape_faults(model):
        tally.fail("operators", fault)
    if node := next((n for n in model.graph.node if n.op_type not in TENSORRT_OPERATORS), None):
        fault = f"{node.name} is a {node.op_type}, which TensorRT lacks"
        if report.precision == "int8":
            tally.fail("operators", f"{fault}; --cpu-only leaves this graph out")
        else:
            report.warnings.append(fault)
