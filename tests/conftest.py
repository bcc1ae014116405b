import os
import shutil
from dataclasses import replace

import pytest

from tests.support.stored import BUNDLE, ROOT, TINY

pytest.register_assert_rewrite("tests.support.search_rules", "tests.support.agreement")
EXPECTED_SKIPS = ("needs an NVIDIA GPU", "needs Triton's headers")


def pytest_addoption(parser):
    parser.addoption("--emulate", action="store_true", help="run tests/gpu on the stand-in driver")


def pytest_configure(config):
    if config.getoption("--emulate"):
        from tests.gpu.emulation.build import install

        install()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _refuse_unexpected_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_unexpected_skip((yield))


def _refuse_unexpected_skip(report):
    is_expected = any(reason in str(report.longrepr) for reason in EXPECTED_SKIPS)
    if os.environ.get("CI") and report.skipped and not is_expected:
        report.outcome, report.longrepr = "failed", f"CI must not skip this: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GLA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("GLA_BUNDLE", raising=False)


@pytest.fixture
def bundle_copy(tmp_path):
    return shutil.copytree(BUNDLE, tmp_path / "bundle")


@pytest.fixture(scope="session")
def checkpoint_folder(tmp_path_factory):
    """The stored tiny checkpoint, naming its encoder by absolute paths."""
    from gla.model.checkpoint import load_checkpoint, save_checkpoint

    stored = load_checkpoint(TINY / "checkpoint")
    config = replace(
        stored.encoder_config, detector=str(TINY / "detector"), scene=str(TINY / "scene")
    )
    folder = tmp_path_factory.mktemp("tiny") / "checkpoint"
    save_checkpoint(replace(stored, encoder_config=config), folder)
    return folder


@pytest.fixture
def checkpoint(checkpoint_folder):
    from gla.model.checkpoint import load_checkpoint

    return load_checkpoint(checkpoint_folder)


@pytest.fixture
def encoder(checkpoint):
    from gla.model.checkpoint import load_encoder

    return load_encoder(checkpoint.encoder_config)


@pytest.fixture(scope="session")
def default_bundle():
    """A real model, made as on first use. Test runs share it; make test-slow starts anew."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLA_CACHE_DIR", str(ROOT / "build" / "test-cache"))
        from gla.zoo.bundles import shipped_bundle

        return shipped_bundle("coco-small", "fp32")
