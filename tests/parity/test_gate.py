"""The gate passes a tiny trained model's bundles, and refuses each mutant of them."""

import re
from dataclasses import replace

import numpy as np
import onnx
import pytest

from gla import BundleError, ParityError
from gla.bundle.manifest import ENCODER, FUSED_LAYERS, GPU_ENCODER
from gla.bundle.reader import open_bundle
from gla.core.folded import MATRIX_TYPES
from gla.export import exporter
from gla.export.precision import float_graphs
from gla.kernels.cpu.decoder import FusedCpuDecoder
from gla.parity.limits import QUANTITIES
from gla.parity.sample import FEWEST_PHOTOS, read_photos
from gla.parity.tally import Tally, describe_check
from gla.runtime.fused_encoder import FusedEncoder
from gla.runtime.onnx_encoder import OnnxEncoder
from tests.support.mutants import (
    FUSED_MUTANTS,
    GRAPH_MUTANTS,
    OTHER_MUTANTS,
    in_fused,
    in_graph,
    last_node,
    mutated,
)
from tests.support.pictures import encoded
from tools import measure_gate

each_precision = pytest.mark.parametrize("precision", MATRIX_TYPES)
IN_EVERY_GRAPH = ("photo mirrored", "QuickGELU for GELU", "activation scale / 8")


@pytest.fixture
def flat(tmp_path):
    """Pictures on which most faults would not show."""
    for grey in (0, 128, 255):
        (tmp_path / f"{grey}.png").write_bytes(encoded(np.full((48, 48, 3), grey, np.uint8)))
    return sorted(tmp_path.glob("*.png"))


@pytest.fixture
def refusal(check, bundles, flat, tmp_path):
    def run(precision, damage):
        with pytest.raises(ParityError) as error:
            check(mutated(bundles[precision], tmp_path / "mutant", damage), flat).raise_on_fault()
        return str(error.value)

    return run


def alter(monkeypatch, owner, name, change):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: change(original(*arguments)))


@each_precision
def test_one_photo_is_enough_for_every_limit(check, bundles, precision):
    report = check(bundles[precision])
    assert {each["result"] for each in report.checks} == {"passed"}
    assert ({row["photos"] for row in report.counts.values()}, report.warnings) == ({1}, [])


@each_precision
def test_flat_pictures_pass_but_are_too_few_for_some_limits(check, bundles, flat, precision):
    report = check(bundles[precision], flat)
    report.raise_on_fault()
    changed = {each["result"] for each in report.checks if each["what"] == "changed captions"}
    assert ("not checked" in changed) == (precision == "fp16")
    assert any("the pictures are flat" in each for each in report.warnings) == (precision == "int8")


@pytest.mark.parametrize(
    ("precision", "file", "name"),
    [
        pytest.param(
            *graph,
            name,
            marks=() if name in IN_EVERY_GRAPH or graph == ("int8", ENCODER) else pytest.mark.slow,
        )
        for graph in (*((precision, ENCODER) for precision in MATRIX_TYPES), ("int8", GPU_ENCODER))
        for name in GRAPH_MUTANTS
    ],
)
def test_a_damaged_graph_is_refused_with_its_layer(refusal, precision, file, name):
    layer, change = GRAPH_MUTANTS[name]
    message = refusal(precision, in_graph(file, change))
    assert message.startswith(f"parity failed at the layers stage: {file}: ")
    assert re.search(rf"(, at|:) layer .*{layer}", message)


@pytest.mark.parametrize("name", FUSED_MUTANTS)
def test_a_damaged_fused_file_is_refused_with_its_layer(refusal, name):
    layer, change = FUSED_MUTANTS[name]
    message = refusal("int8", in_fused(change))
    assert message.startswith("parity failed at the layers stage: fused_layers.bin: ")
    assert re.search(rf"(, at|:) layer .*{layer}", message)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("name", OTHER_MUTANTS)
def test_any_other_damaged_file_is_refused(refusal, precision, name):
    message, damage = OTHER_MUTANTS[name]
    assert message in refusal(precision, damage)


def test_a_fault_from_before_the_rounding_meets_the_fp32_limits(
    trained_checkpoint, traced, flat, tmp_path, monkeypatch
):
    graphs = traced | {ENCODER: onnx.ModelProto.FromString(traced[ENCODER].SerializeToString())}
    GRAPH_MUTANTS["photo mirrored"][1](graphs[ENCODER].graph)
    monkeypatch.setattr(exporter, "trace_model", lambda *_: float_graphs(graphs, "fp16"))
    options = {"precision": "fp16", "photos": tmp_path, "device": "cpu"}
    with pytest.raises(ParityError, match=r"the traced encoder: .*\(limit 0\.001\)"):
        exporter.export(trained_checkpoint, tmp_path / "bundle", **options)


def test_the_tool_runs_mutants_of_a_bundle(
    bundles, unrounded, checkpoint_folder, capsys, monkeypatch
):
    monkeypatch.setattr(measure_gate, "trace_model", lambda _, precision: unrounded[precision])
    arguments = [bundles["int8"], "--checkpoint", checkpoint_folder, "--file", FUSED_LAYERS]
    assert measure_gate.main([*map(str, arguments), "--random", "2"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == len(FUSED_MUTANTS) + 2
    assert all("parity failed at the layers stage" in line for line in lines[:-2])


def test_tensorrts_graph_must_be_valid_as_a_whole(refusal):
    def declare_halves(graph):
        graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT16

    with pytest.raises(BundleError, match=f"{GPU_ENCODER} is not a valid graph"):
        refusal("int8", in_graph(GPU_ENCODER, declare_halves))


def fix_the_batch(graph):
    graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda g: setattr(last_node(g, "Gelu"), "domain", "com.microsoft"), "is a Gelu, which"),
        (lambda g: setattr(last_node(g, "Gelu"), "op_type", "NonZero"), "is a NonZero, which"),
        (lambda g: setattr(last_node(g, "Gelu"), "op_type", "Unique"), "which TensorRT lacks"),
        (fix_the_batch, "the batch must be the one dynamic axis of pixels"),
    ],
)
def test_a_graph_that_tensorrt_cannot_take_is_refused_with_no_gpu(refusal, change, message):
    assert message in refusal("int8", in_graph(GPU_ENCODER, change))


@pytest.mark.parametrize(
    ("precision", "owner", "output"),
    [("fp16", OnnxEncoder, "features"), ("int8", FusedEncoder, "boxes")],
)
def test_a_batchs_fourth_photo_must_get_its_own_results(
    check, bundles, flat, monkeypatch, precision, owner, output
):
    def fourth_as_first(found):
        getattr(found, output)[3:4] = getattr(found, output)[:1]
        return found

    alter(monkeypatch, owner, "encode", fourth_as_first)
    with pytest.raises(ParityError, match=r"batches stage: .* at photo 4 of a batch of 4"):
        check(bundles[precision], flat).raise_on_fault()


@pytest.mark.parametrize(
    ("change", "stage"),
    [
        (lambda beam: beam[::-1], "tokens"),
        (lambda beam: beam[:1], "tokens"),
        (lambda beam: [], "tokens"),
        (lambda beam: [replace(found, score=found.score - 5) for found in beam], "tokens"),
        (lambda beam: [replace(h, attention=h.attention[:, ::-1]) for h in beam], "attention"),
    ],
    ids=["reversed", "greedy", "empty", "scores", "attention"],
)
def test_a_wrong_search_fails(check, bundles, monkeypatch, change, stage):
    alter(monkeypatch, FusedCpuDecoder, "search", lambda beams: list(map(change, beams)))
    with pytest.raises(ParityError, match=f"{stage} stage"):
        check(bundles["int8"]).raise_on_fault()


def test_int8_is_gated_on_photos_that_calibration_did_not_see(bundles, photos):
    first, *_ = open_bundle(bundles["int8"]).manifest.parity
    assert (first["calibration"], first["photos"], first["warnings"]) == ({"photos": 10}, 10, [])
    assert [skipped["backend"] for skipped in first["not_run"]] == ["libgla"]
    assert photos[0].parent.name not in str(first)


def test_too_few_photos_are_cropped_and_flipped_into_enough(photos, flat):
    made = list(read_photos(photos[:2], 48, []))
    assert len({photo.pixels.tobytes() for photo in made}) == len(made) == FEWEST_PHOTOS
    assert [photo.file for photo in made] == [*photos[:2], *[None] * (FEWEST_PHOTOS - 2)]
    assert len(list(read_photos(flat, 48, []))) == len(flat)
    assert len(list(read_photos(photos, 48, []))) == len(photos)


@pytest.mark.parametrize(
    ("changed", "count", "result", "text"),
    [
        (5, 5, "not checked", "5 of 5 (not checked: the sample is too small)"),
        (11, 12, "passed", "11 of 12 (limit 11)"),
        (12, 12, "FAILED", "12 of 12 (limit 11)"),
        (56, 100, "FAILED", "56 of 100 (limit 55)"),
    ],
)
def test_slack_serves_only_a_small_sample(changed, count, result, text):
    tally = Tally("", "int8")
    tally.record("changed", changed, "", count)
    (found,) = tally.checks()
    assert (found["result"], describe_check(found)) == (result, f"changed captions: {text}")


@each_precision
@pytest.mark.parametrize("count", [1, 5, 12])
def test_no_limit_is_printed_that_the_worst_sample_would_keep(precision, count):
    tally = Tally("", precision)
    for name, quantity in QUANTITIES.items():
        tally.record(name, count if quantity.statistic == "count" else np.nan, "", count)
    assert all(("limit" in each) == (each["result"] == "FAILED") for each in tally.checks())
