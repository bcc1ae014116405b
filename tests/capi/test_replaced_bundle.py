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
