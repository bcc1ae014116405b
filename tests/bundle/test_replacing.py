"""A bundle that is replaced while it is being opened gives all of one model, or an error."""

import itertools
import sys
import time

import pytest

import gla
from gla.bundle.reader import open_bundle
from tests.support.pictures import picture
from tests.support.swapping import swap, twins

READING = ("reader.py", "onnx_session.py", "backends.py")


def outcome(folder, at_each_step=lambda: None):
    def on_event(frame, event, _):
        if event == "call" and frame.f_code.co_filename.endswith(READING):
            at_each_step()

    sys.setprofile(on_event)
    try:
        captioner = gla.Captioner(folder, "cpu", threads=1)
    except gla.BundleError:
        return "refused"
    finally:
        sys.setprofile(None)
    return captioner.caption(picture(0)).score


def test_a_swap_at_any_step_of_the_start_never_mixes_two_bundles(tmp_path):
    first, second = twins(tmp_path)
    steps = []
    whole = {outcome(first), outcome(second, lambda: steps.append(None))}
    found = set()
    for chosen in range(len(steps)):
        count = itertools.count()
        found.add(outcome(first, lambda: next(count) == chosen and swap(first, second)))  # noqa: B023
    assert len(whole) == 2
    assert "refused" in found
    assert found <= whole | {"refused"}


@pytest.mark.parametrize("change", ["swapped and back", "overwritten", "linked elsewhere"])
def test_any_change_since_the_checksums_is_noticed(tmp_path, change):
    first, second = twins(tmp_path)
    (link := tmp_path / "current").symlink_to(first)
    bundle = open_bundle(link)
    time.sleep(0.02)  # file times tick more slowly than this test runs
    if change == "swapped and back":
        swap(first, second)
        swap(first, second)
    elif change == "overwritten":
        (first / "encoder.onnx").write_bytes((second / "encoder.onnx").read_bytes())
    else:
        link.unlink()
        link.symlink_to(second)
    with pytest.raises(gla.BundleError, match="changed while it was being opened"):
        bundle.wait_until_verified()


def test_a_file_that_is_read_later_is_checked_again(tmp_path):
    first, second = twins(tmp_path)
    bundle = open_bundle(first)
    swap(first, second)
    with pytest.raises(gla.BundleError, match=r"encoder\.onnx: damaged or altered"):
        bundle.read("encoder.onnx")
