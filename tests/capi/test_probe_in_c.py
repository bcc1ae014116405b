"""A GPU encoder must pass the bundle's probe before it is cached or captions anything."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from gla.bundle.manifest import PROBE
from gla.bundle.probe import ROW_LIMITS, Probe
from tests.capi.binding import Captioner, Refusal, assert_same
from tests.capi.builds import in_own_process
from tests.capi.bundles import edit_manifest
from tests.support.pictures import pictures
from tests.support.stored import BUNDLE, DATA, KEYWORD_BUNDLE

TENSORRT, CUDA = {"encoder": "GLA_ENCODER_TENSORRT"}, {"encoder": "GLA_ENCODER_CUDA"}
FAILED = "GLA_UNAVAILABLE: onnxruntime-.* failed the bundle's probe"


def cached():
    return list(Path(os.environ["GLA_CACHE_DIR"]).glob("onnxruntime-engines/*/*"))


def builds():
    return Path(os.environ["STAND_IN_RECORD"]).read_text().count("built=TensorRT")


def passes(bundle, **options):
    shutil.rmtree(os.environ["GLA_CACHE_DIR"], ignore_errors=True)
    try:
        Captioner(bundle, **options).close()
    except Refusal as refusal:
        if "failed the bundle's probe" not in str(refusal):
            raise
        return False
    return True


def check_a_wrong_engine_is_refused_and_not_cached():
    for bundle in (KEYWORD_BUNDLE, BUNDLE):  # the second has no probe, so the CPU gives one
        for scale, first, fault in (
            ("1.5", "0", "scene"),
            ("nan", "0", "NaN"),
            ("0", "31", "scene"),
        ):
            os.environ.update(STAND_IN_SCALE_TensorRT=scale, STAND_IN_FIRST_WRONG=first)
            with pytest.raises(Refusal, match=f"{FAILED} in fp32: .*{fault}"):
                Captioner(bundle, **TENSORRT)
            assert cached() == []
    assert builds() == 6

    either = {"device": "GLA_DEVICE_CUDA", "decoder": "GLA_DECODER_CPU"}
    with Captioner(KEYWORD_BUNDLE, **either) as gpu, Captioner(KEYWORD_BUNDLE) as cpu:
        assert gpu.info["encoder"] == "onnxruntime-cuda"
        assert "failed the bundle's probe" in gpu.warnings[0]
        assert_same(gpu.caption(pictures(3)), cpu.caption(pictures(3)))
    os.environ["STAND_IN_SCALE_CUDA"] = "1.5"
    with pytest.raises(Refusal, match=f"{FAILED} in fp16: .* use an fp32 bundle"):
        Captioner(BUNDLE.with_name("bundle-fp16"), **either)


def check_an_engine_that_repeats_earlier_photos_is_refused():
    assert passes(KEYWORD_BUNDLE, **TENSORRT)
    os.environ["STAND_IN_MIXES_UP"] = "1"  # which copies of the probe's two photos would hide
    assert not passes(KEYWORD_BUNDLE, **TENSORRT)


def check_an_engine_is_cached_only_once_it_has_passed():
    gate = Path(os.environ["STAND_IN_RECORD"]).with_name("gate")
    os.environ.update(STAND_IN_GATE=str(gate), NVIDIA_TF32_OVERRIDE="0")
    (record := Path(os.environ["STAND_IN_RECORD"])).touch()
    with ThreadPoolExecutor(1) as pool:
        opening = pool.submit(Captioner, KEYWORD_BUNDLE, **TENSORRT)
        while "run=" not in record.read_text() and not wait([opening], 0.01).done:
            pass
        during_the_probe = [path for path in cached() if path.is_file()]
        gate.touch()
        opening.result().close()
    (engine,) = cached()
    assert (during_the_probe, engine.name, builds()) == ([], "stand-in.engine", 1)

    with Captioner(KEYWORD_BUNDLE, **TENSORRT) as again:
        assert (again.warnings, cached(), builds()) == ([], [engine], 1)
    engine.write_text("1.5")  # as an earlier release, which probed nothing, may have cached
    with Captioner(KEYWORD_BUNDLE, **TENSORRT) as rebuilt, Captioner(KEYWORD_BUNDLE) as cpu:
        assert rebuilt.warnings[0].startswith("building the cached engine again")
        assert_same(rebuilt.caption(pictures(3)), cpu.caption(pictures(3)))
    assert (float(engine.read_text()), builds()) == (1, 2)


def check_the_limits_are_pythons():
    for bundle, limit, tf32_override in (
        (KEYWORD_BUNDLE, ROW_LIMITS["fp32"], "0"),
        (KEYWORD_BUNDLE, ROW_LIMITS["fp16"], "1"),
        (BUNDLE.with_name("bundle-fp16"), ROW_LIMITS["fp16"], "0"),
        (DATA / "format-2" / "bundle-int8", ROW_LIMITS["int8"], "0"),
    ):
        for error in (0.8 * limit, 1.2 * limit):
            scale = str(1 + error)
            os.environ.update(STAND_IN_SCALE_TensorRT=scale, NVIDIA_TF32_OVERRIDE=tf32_override)
            assert passes(bundle, **TENSORRT) == (error < limit), (bundle, error)


def check_the_rule_is_pythons():
    bundle = shutil.copytree(KEYWORD_BUNDLE, Path(os.environ["STAND_IN_RECORD"]).with_name("copy"))
    right, random, verdicts = Probe(**load_file(bundle / PROBE)), np.random.default_rng(0), []
    for _ in range(30):
        order = [0, *1 + random.permutation(right.mask.shape[1] - 1)]
        features, mask = right.features[:, order], right.mask[:, order]
        rates = [0.05, *[random.uniform(0.1, 0.6)] * (len(order) - 1)]
        features[random.random(mask.shape) < rates] *= 1.01
        probe = Probe(right.pixels, features, mask ^ (random.random(mask.shape) < 0.1))
        probe.write(bundle)
        edit_manifest(bundle)
        verdicts.append(passes(bundle, batch_size=1, **CUDA))
        assert verdicts[-1] == (not probe.fault(right.features, right.mask, len(order) - 1, "fp32"))
    assert 5 < sum(verdicts) < 25

    save_file(right._asdict() | {"mask": right.mask[:, 1:].copy()}, bundle / PROBE)
    edit_manifest(bundle)
    with pytest.raises(Refusal, match=f"GLA_BAD_BUNDLE: .*{PROBE}: mask is BOOL .* implies"):
        Captioner(bundle, **CUDA)


@pytest.mark.parametrize(
    "check",
    [
        check_a_wrong_engine_is_refused_and_not_cached,
        check_an_engine_that_repeats_earlier_photos_is_refused,
        check_an_engine_is_cached_only_once_it_has_passed,
        check_the_limits_are_pythons,
        check_the_rule_is_pythons,
    ],
)
def test_the_probe(stand_in_driver, stand_in_onnxruntime, tmp_path, check):
    cache = tmp_path / "engines"
    in_own_process(check, GLA_CACHE_DIR=cache, **stand_in_onnxruntime, **stand_in_driver)
