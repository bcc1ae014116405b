"""The columns of the speed tables, and what each means."""

from gla.benchmarks.reports.report import Column


def _figure(title: str, template: str, meaning: str) -> Column:
    return Column(title, template, meaning=meaning)


def _stage(stage: str, meaning: str) -> Column:
    return _figure(f"{stage} ms", f"{{stages_ms[{stage}]:.1f}}", f"One photo's time {meaning}.")


_ENGINE = (
    Column(
        "engine", "{engine}", True, "A runtime that runs the model. All but gla's are baselines."
    ),
    Column("precision", "{precision}", is_text=True),
    Column("bundle", "{bundle}", is_text=True),
    _figure("batch", "{batch}", "The photos in one call."),
)
_MEDIAN = _figure("median ms", "{median_ms:.2f}", "One batch's time, in the median repeat.")
SPEED = (
    *_ENGINE,
    Column("photos/s", "{photos_per_second:.2f}"),
    _MEDIAN,
    _figure("spread", "{spread:.0%}", "The interquartile range of the repeats, over their median."),
    _figure("speed-up", "{speedup:.2f}x", "How many times as fast as PyTorch eager."),
    _figure(
        "vs fastest",
        "{vs_fastest:.2f}x",
        "How many times as fast as the fastest baseline of like precision, float or int8.",
    ),
    _figure("same", "{same_captions}/{compared}", "The captions that equal the reference's."),
    _figure(
        "near-ties",
        "{near_ties}",
        "Captions that differ from the reference's only because it scores two candidates almost "
        "equally, so that rounding decides.",
    ),
    _figure("words", "{same_words:.0%}", "The share of words in common with the reference's."),
    Column("back end", "{backend}", True, "What really ran; for gla, the encoder and the decoder."),
)
_STAGES = (
    *_ENGINE,
    _stage("load", "to be read, decoded and resized"),
    _stage("encoder", "from pixels to features"),
    _stage("decoder", "in the beam search"),
    _figure(
        "int8 peak GOP/s",
        "{int8_peak_gop_s:.0f}",
        "Billions of operations a second: the most that int8 products reached in this run.",
    ),
    _figure(
        "encoder of peak",
        "{share_of_peak:.0%}",
        "The operations of the reference encoder's products and convolutions, over the encoder's "
        "whole time, as a share of the int8 peak.",
    ),
)
_COSTS = (
    *_ENGINE,
    *(
        _figure(
            f"p{share} ms", f"{{p{share}_ms:.1f}}", f"{share}% of calls took no longer than this."
        )
        for share in (50, 90, 99)
    ),
    _figure("cold start s", "{cold_start_s:.1f}", "From a new process to its first captions."),
    _figure("peak MB", "{peak_memory_mb:.0f}", "That process's largest resident memory."),
)
_ROOFLINE = (
    *_ENGINE,
    _figure("read GB/s", "{bandwidth_gb_s:.1f}", "The measured rate of reading memory."),
    _figure("GOP/s", "{arithmetic_gop_s:.0f}", "The measured rate of a large matrix product."),
    Column("bound by", "{floor_bound}", True, "Whether memory or arithmetic limits a step."),
    _figure(
        "roofline ms",
        "{floor_ms:.2f}",
        "The roofline is the least time that the measured rates of reading memory and of "
        "multiplying allow for this work.",
    ),
    _MEDIAN,
    _figure("of roofline", "{times_floor:.2f}x", "The median time divided by the roofline."),
)
# A table's title, its columns, and the field that a row needs to be in it.
DETAILS = (
    ("The stages of a photo", _STAGES, "stages_ms"),
    ("Latency, start and memory", _COSTS, "cold_start_s"),
    ("The roofline", _ROOFLINE, "floor_ms"),
)
ENCODER_PARTS = (
    *_ENGINE,
    Column("part", "{part}", is_text=True),
    Column("ms a photo", "{ms:.1f}"),
    Column("share", "{share:.0%}"),
)
CHANGES = (
    *_ENGINE,
    Column("against", "{against}", is_text=True),
    _figure("old", "{old:.2f}x", "How many times as fast as that baseline, in the earlier run."),
    _figure("new", "{new:.2f}x", "The same ratio in this run."),
    Column("verdict", "{verdict}", is_text=True),
)
