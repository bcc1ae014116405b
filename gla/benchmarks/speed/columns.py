"""The tables of a speed report, and what their words mean.

Each table starts with the engine and its main figure, which are all that a phone shows at first.
"""

from gla.benchmarks.reports.report import Column

# Each engine's name in a sentence, and what it is.
ENGINES = {
    "torch-eager": ("PyTorch", "The PyTorch model itself, in inference mode."),
    "torch-compile": ("compiled PyTorch", "The PyTorch model, compiled by Inductor."),
    "torch-cuda-graph": ("PyTorch's CUDA graph", "PyTorch, with the search as one CUDA graph."),
    "onnxruntime": ("ONNX Runtime", "ONNX Runtime, on a plain ONNX export of the model."),
    "openvino": ("OpenVINO", "OpenVINO, on a plain ONNX export, with a batch as one request."),
    "openvino-streams": ("OpenVINO's streams", "OpenVINO, with a request for each photo."),
    "tensorrt": ("TensorRT", "TensorRT, on a plain ONNX export of the model."),
    "gla": ("gla", "gla's Python package, as it runs by default."),
    "gla-fused": ("gla", "gla's own decoder kernels."),
    "gla-onnx-cpu": ("gla", "gla, with the encoder on ONNX Runtime and not on its own kernels."),
    "gla-onnx-cuda": ("gla", "gla, with the encoder on ONNX Runtime's CUDA provider."),
    "gla-tensorrt": ("gla", "gla, with the encoder on TensorRT."),
    "libgla": ("libgla", "gla's C library."),
}


def _figure(title: str, template: str, meaning: str) -> Column:
    return Column(title, template, meaning=meaning)


def table_of(*figures: Column) -> list[Column]:
    meaning = "A runtime and its precision: 32-bit or 16-bit floats, or 8-bit integers."
    engine = Column("engine", "{engine} {precision}", True, meaning)
    batch = _figure("batch", "{batch}", "The photos in one call.")
    return [engine, *figures[:1], batch, *figures[1:]]


def _stage(stage: str, meaning: str) -> Column:
    return _figure(f"{stage} ms", f"{{stages_ms[{stage}]:.1f}}", f"One photo's time {meaning}.")


TABLES = {}  # a table has the rows that have its main figure
TABLES["Speed"] = table_of(
    _figure("photos/s", "{photos_per_second:.2f}", "The rate of the median repeat."),
    _figure("vs fastest", "{vs_fastest:.2f}x", "How many times as fast as the fastest baseline."),
    _figure("same", "{same_captions}/{compared}", "The captions that equal PyTorch's in fp32."),
    _figure("speed-up", "{speedup:.2f}x", "How many times as fast as torch-eager."),
    _figure("ms a batch", "{median_ms:.2f}", "Milliseconds for one call, in the median repeat."),
    _figure("spread", "{spread:.0%}", "The interquartile range of the repeats, over their median."),
    _figure("words", "{same_words:.0%}", "The share of words in common with PyTorch's captions."),
    Column("back end", "{backend}", True, "What really ran: gla's encoder and decoder."),
)
TABLES["Whole folders, each in one call"] = table_of(
    _figure("large/s", "{large_photos_per_second:.2f}", "Photos a second, from --large-photos."),
    _figure("usual/s", "{folder_photos_per_second:.2f}", "Photos a second, from --photos."),
    _figure("ratio", "{large_share:.0%}", "The large photos' rate, over that of the usual ones."),
    _figure("megapixels", "{large_megapixels:.1f}", "The mean size of the large photos."),
)
TABLES["The stages of a photo"] = table_of(
    _stage("encoder", "from pixels to features"),
    _stage("load", "to be read, decoded and resized"),
    _stage("decoder", "in the beam search"),
    _figure(
        "int8 peak GOP/s",
        "{int8_peak_gop_s:.0f}",
        "Billions of operations a second: the most that int8 products reached in this run.",
    ),
    _figure(
        "encoder of peak",
        "{share_of_peak:.0%}",
        "The operations of the PyTorch encoder's products and convolutions, over the encoder's "
        "whole time, as a share of the int8 peak.",
    ),
)
TABLES["Latency, start and memory"] = table_of(
    *(
        _figure(f"p{n} ms", f"{{p{n}_ms:.1f}}", f"{n}% of calls took no longer than this.")
        for n in (50, 90, 99)
    ),
    _figure("cold start s", "{cold_start_s:.1f}", "From a new process to its first captions."),
    _figure("peak MB", "{peak_memory_mb:.0f}", "That process's largest resident memory."),
)
TABLES["The roofline"] = table_of(
    _figure("of roofline", "{times_floor:.2f}x", "A batch's time divided by the roofline."),
    _figure(
        "roofline ms",
        "{floor_ms:.2f}",
        "The roofline is the least time that the measured rates of reading memory and of "
        "multiplying allow for this work.",
    ),
    _figure("read GB/s", "{bandwidth_gb_s:.1f}", "The measured rate of reading memory."),
    _figure("GOP/s", "{arithmetic_gop_s:.0f}", "The measured rate of a large matrix product."),
    Column("bound by", "{floor_bound}", True, "Whether memory or arithmetic is the limit."),
)
CHANGES = table_of(
    Column("verdict", "{verdict}", is_text=True),
    Column("against", "{against}", is_text=True),
    _figure("old", "{old:.2f}x", "How many times as fast as that baseline, in the earlier run."),
    _figure("new", "{new:.2f}x", "The same ratio in this run."),
)
