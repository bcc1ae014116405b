"""The gate passes a tiny trained model's bundles, and fails each mutant of them."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from gla import ParityError
from gla.bundle.manifest import ENCODER, GPU_ENCODER
from gla.bundle.reader import open_bundle
from gla.core.folded import MATRIX_TYPES
from gla.kernels.cpu.decoder import FusedCpuDecoder
from gla.parity.limits import LIMITS, Bound
from gla.parity.tally import QUANTITIES, Tally
from gla.runtime.onnx_encoder import OnnxEncoder
from tests.support.mutants import MUTANTS, mutated, times_8

each_precision = pytest.mark.parametrize("precision", MATRIX_TYPES)


def alter(monkeypatch, owner, name, change):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: change(original(*arguments)))


@each_precision
@pytest.mark.parametrize("count", [1, 4])
def test_a_sound_bundle_passes_on_few_photos(check, bundles, precision, count):
    report = check(bundles[precision], count)
    report.raise_on_fault()
    assert {row["photos"] for row in report.rows} == {count}


@each_precision
@pytest.mark.parametrize("name", MUTANTS)
def test_every_mutant_fails_at_its_stage(check, bundles, tmp_path, precision, name):
    stage, damage = MUTANTS[name]
    report = check(mutated(bundles[precision], tmp_path / "mutant", damage))
    with pytest.raises(ParityError, match=f"parity failed at the ({stage}) stage"):
        report.raise_on_fault()


@pytest.mark.parametrize("file", [ENCODER, GPU_ENCODER])
@pytest.mark.parametrize("place", [0, 0.3, 0.7, 1])
def test_a_coarse_scale_is_found_in_any_layer_of_either_graph(
    check, bundles, tmp_path, file, place
):
    folder = mutated(bundles["int8"], tmp_path / "mutant", lambda to: times_8(to, file, place))
    rows = check(folder).rows
    failed = [(r["encoder"], c["stage"]) for r in rows for c in r["checks"] if not c["passed"]]
    assert (f"{file} simulated on onnxruntime-cpu", "quantisation") in failed


def test_a_failure_gives_the_value_beside_its_limit(check, bundles, tmp_path):
    _, damage = MUTANTS["features x 0.75"]
    report = check(mutated(bundles["fp16"], tmp_path / "mutant", damage))
    message = r"features stage: maximum scene row error: 0\.25\d? \(limit 0\.05\); in .*00\.png"
    with pytest.raises(ParityError, match=message):
        report.raise_on_fault()


@each_precision
def test_a_fault_in_one_photo_of_a_batch_is_found(check, bundles, monkeypatch, precision):
    def last_as_first(found):
        return found._replace(features=np.concatenate([found.features[:-1], -found.features[:1]]))

    alter(monkeypatch, OnnxEncoder, "encode", lambda e: last_as_first(e) if len(e.mask) == 7 else e)
    first = check(bundles[precision], 11).findings[0]
    assert (first["verdict"], first["stage"], first["photo"][-6:]) == (
        "fault",
        "features",
        "10.png",
    )


@each_precision
@pytest.mark.parametrize(
    "change",
    [
        lambda beam: beam[::-1],
        lambda beam: beam[:1],
        lambda beam: [],
        lambda beam: [replace(found, score=found.score - 5) for found in beam],
        lambda beam: [replace(found, attention=found.attention[:, ::-1]) for found in beam],
    ],
    ids=["reversed", "greedy", "empty", "scores", "attention"],
)
def test_a_wrong_search_fails(check, bundles, monkeypatch, precision, change):
    alter(monkeypatch, FusedCpuDecoder, "search", lambda beams: list(map(change, beams)))
    with pytest.raises(ParityError, match="tokens stage"):
        check(bundles[precision]).raise_on_fault()


def test_int8_is_gated_on_photos_that_calibration_did_not_see(bundles):
    first, *_ = open_bundle(bundles["int8"]).manifest.parity
    assert (first["calibration"], first["photos"]) == ({"photos": 10, "also_gated": 0}, 10)
    assert [skipped["backend"] for skipped in first["not_run"]] == ["libgla"]


def passes(bound, values):
    tally = Tally()
    for number, value in enumerate(values):
        tally.record(f"photo {number}", {bound.quantity: value})
    (result,), faults = tally.judge([bound])
    assert result["passed"] != bool(faults)
    return result["passed"]


def test_slack_serves_only_a_small_sample():
    mean, median = Bound("changed_captions", "mean", 0.5, 2), Bound("scene_row", "median", 0.1, 2)
    assert passes(mean, [1] * 7 + [0] * 3)
    assert not passes(mean, [1] * 8 + [0] * 2)
    assert not passes(mean, [1] * 70 + [0] * 30)
    assert passes(median, [1] * 6 + [0] * 4)
    assert not passes(median, [1] * 60 + [0] * 40)
    assert passes(median, [1] * 2)
    assert not passes(median, [np.nan] * 3)


@pytest.mark.parametrize("statistic", ["maximum", "median", "90th percentile", "mean"])
def test_any_few_photos_pass_exactly_if_the_hardest_few_do(statistic):
    random, photos, outcomes = np.random.default_rng(0), list("abcdefg"), set()
    for limit in np.linspace(0.1, 1.2, 30):
        bound, tally = Bound("boxes", statistic, limit, statistic != "maximum"), Tally()
        for photo in photos:
            tally.record(photo, {"boxes": dict(enumerate(random.random(random.integers(4))))})
        hardest = tally.of(tally.hardest(bound, photos, 3))
        samples = map(tally.of, itertools.combinations(photos, 3))
        fails = any(sample.judge([bound])[1] for sample in samples)
        assert bool(hardest.judge([bound])[1]) == fails
        outcomes.add(fails)
    assert outcomes == {False, True}


@each_precision
def test_changed_captions_and_near_ties_are_capped(precision):
    capped = {"encoder_near_ties", "search_near_ties", "top_word", "divergence"}
    capped |= set() if precision == "fp32" else {"changed_captions"}
    bounds = LIMITS[precision].bounds
    assert {bound.quantity for bound in bounds} <= QUANTITIES.keys()
    assert {bound.quantity for bound in bounds if not passes(bound, [1] * 30)} >= capped
