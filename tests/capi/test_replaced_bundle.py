import itertools
import shutil
import threading
import time

import numpy as np

from tests.capi.binding import Captioner, Refusal
from tests.support.pictures import picture
from tests.support.swapping import swap, twins


def outcome(folder):
    try:
        with Captioner(folder, threads=1) as captioner:
            return captioner.caption([picture(0)])[0].captions[0].score
    except Refusal as refusal:
        return str(refusal).partition(":")[0]


def test_a_bundle_whose_files_are_replaced_in_any_order_opens_only_when_whole(release, tmp_path):
    old, new = twins(tmp_path)
    names = [
        file.name for file in old.iterdir() if file.read_bytes() != (new / file.name).read_bytes()
    ]
    assert len(names) == 4
    for number, sources in enumerate(itertools.product((old, new), repeat=len(names))):
        folder = shutil.copytree(old, tmp_path / str(number))
        for name, source in zip(names, sources, strict=True):
            shutil.copy(source / name, folder)
        is_whole = len(set(sources)) == 1
        assert outcome(folder) == (outcome(sources[0]) if is_whole else "GLA_BAD_BUNDLE")


def test_a_swap_during_gla_open_never_mixes_two_bundles(release, tmp_path):
    first, second = twins(tmp_path)
    start = time.monotonic()
    whole = {outcome(first), outcome(second)}
    one_open, found = (time.monotonic() - start) / 2, set()
    for share in np.linspace(0, 1, 60) ** 3:  # the files are read early
        swapping = threading.Timer(share * one_open, swap, (first, second))
        swapping.start()
        found.add(outcome(first))
        swapping.join()
    assert len(whole) == 2
    assert "GLA_BAD_BUNDLE" in found
    assert found <= whole | {"GLA_BAD_BUNDLE"}
