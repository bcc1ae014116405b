"""Merging, the bounded queue, deadlines, closing and fork.

The log callback holds a batch where a test needs one in flight, so no result depends on speed.
"""

import ctypes
import mmap
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

from gla.core.cpus import allowed_cpus
from tests.capi.binding import Captioner, Refusal, assert_same, ffi, library
from tests.capi.builds import run
from tests.support.cgroups import TREES, write_tree
from tests.support.pictures import pictures
from tests.support.stored import run_python

pytestmark = pytest.mark.usefixtures("release")
PHOTOS = pictures(8, (48, 48))
A_MINUTE = 60_000_000


class HeldCaptioner(Captioner):
    """Its batches stop at their start until `go` is set."""

    def __init__(self, **options):
        self.is_running, self.go = threading.Event(), threading.Event()
        super().__init__(on_log=self._hold, log_level="GLA_LOG_DEBUG", **options)

    def _hold(self, message):
        if message.startswith("running a batch"):
            self.is_running.set()
            self.go.wait(600)

    @property
    def batches(self):
        return [int(line.split()[-1]) for _, line in self.log if line.startswith("running")]

    def __exit__(self, *_):
        self.go.set()
        self.close()


@pytest.fixture
def pool():
    with ThreadPoolExecutor(8) as threads:
        yield threads


def test_single_calls_are_merged_and_keep_their_own_options(captioner):
    searches = [
        {"beam_size": 1},
        {},
        {"max_length": 4},
        {"n_best": 1},
        {"beam_size": 7, "length_penalty": 2},
        {"beam_size": 7},
        {"min_length": 20},
        {"beam_size": 1},
        {"no_repeat_ngram_size": 1},
        {"prefix": "w1"},
        {"prefix": "w2"},
        {"banned_words": ["w1"]},
        {"banned_words": [f"w{i}" for i in range(20)]},
        {"banned_words": [f"w{i}" for i in range(20, 40)]},
    ]
    calls = list(zip(PHOTOS * 2, searches, strict=False))
    with (
        ThreadPoolExecutor(14) as pool,
        Captioner(batch_size=14, batch_wait_us=A_MINUTE) as merging,
    ):
        found = list(pool.map(lambda call: merging.caption([call[0]], **call[1])[0], calls))
    assert [result.batch_size for result in found] == [14] * 14
    assert_same(found, [captioner.caption([photo], **search)[0] for photo, search in calls])


def test_a_lone_photo_leaves_when_the_wait_is_over():
    with Captioner(batch_wait_us=20_000) as captioner:
        assert captioner.caption(PHOTOS[:1])[0].batch_size == 1


def test_waiting_for_batch_mates_does_not_use_up_a_deadline():
    with HeldCaptioner(batch_wait_us=A_MINUTE) as captioner:
        with pytest.raises(Refusal, match="GLA_DEADLINE_EXCEEDED"):
            captioner.caption(PHOTOS[:1], timeout_ms=2000)
        assert captioner.batches == [1]


def test_a_full_queue_is_busy_and_then_recovers(captioner, pool):
    with HeldCaptioner(batch_size=1, queue_size=3) as held:
        calls = [pool.submit(held.caption, [PHOTOS[0]]) for _ in range(4)]
        (refused,), admitted = wait(calls, 600, "FIRST_COMPLETED")
        assert str(refused.exception()).startswith("GLA_BUSY: the queue of 3 photos")
        held.go.set()
        assert [call.result() for call in admitted] == [captioner.caption(PHOTOS[:1])] * 3
        assert held.caption(PHOTOS[:1]) == captioner.caption(PHOTOS[:1])


def test_a_long_call_leaves_room_for_others(pool):
    with HeldCaptioner(batch_size=2, queue_size=5) as held:
        long_call = pool.submit(held.caption, PHOTOS * 4)
        assert held.is_running.wait(600)
        with pytest.raises(Refusal, match="GLA_BUSY"):
            held.caption(PHOTOS[:2])
        with pytest.raises(Refusal, match="GLA_DEADLINE_EXCEEDED"):
            held.caption(PHOTOS[:1], timeout_ms=10)
        held.go.set()
        assert len(long_call.result()) == 32


def test_a_long_call_decodes_a_bounded_number_of_photos_ahead(pool):
    # A page of a new mapping becomes resident when it is first read.
    pages = [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(20)]
    photos = [np.frombuffer(page, np.uint8, 3).reshape(1, 1, 3) for page in pages]

    def count_read():
        flags = ctypes.create_string_buffer(1)
        return sum(
            ctypes.CDLL(None).mincore(ctypes.c_void_p(photo.ctypes.data), 1, flags) == 0
            and flags.raw[0] & 1
            for photo in photos
        )

    with HeldCaptioner(batch_size=3, threads=2) as held:
        call = pool.submit(held.caption, photos)
        assert held.is_running.wait(600)
        # Two batches are queued, and a second thread adds a batch and a photo for each thread.
        expected = 2 * 3 + (3 + 2 if held.info["threads"] == 2 else 0)
        assert any(count_read() >= expected or wait([call], 0.01).done for _ in range(60_000))
        assert not wait([call], 0.1).done
        assert count_read() == expected
        held.go.set()
        assert len(call.result()) == count_read() == 20


def test_a_call_that_times_out_in_the_queue_is_never_run_and_frees_its_place(pool):
    with HeldCaptioner(batch_size=1, queue_size=2) as held:
        first = pool.submit(held.caption, PHOTOS[:1])
        assert held.is_running.wait(600)
        for timeout in (20, 20, 0, -5):
            with pytest.raises(Refusal, match="GLA_DEADLINE_EXCEEDED"):
                held.caption(PHOTOS[:1], timeout_ms=timeout)
        held.go.set()
        assert held.caption(PHOTOS[:1]) == first.result()
        assert held.batches == [1, 1]


def test_every_close_waits_for_calls_in_flight_and_refuses_later_ones(captioner, pool):
    with HeldCaptioner(batch_size=2, batch_wait_us=A_MINUTE) as held:
        in_flight = pool.submit(held.caption, PHOTOS[:7])
        assert held.is_running.wait(600)
        closing = pool.submit(held.close)
        while library().gla_get_info(held.handle) != ffi.NULL:
            wait([closing], 0.01)
        with pytest.raises(Refusal, match="GLA_CLOSED"):
            held.caption(PHOTOS[:1])
        closing_too = pool.submit(held.close)
        assert not wait([closing, closing_too], 0.1).done
        held.go.set()
        assert not wait([closing, closing_too], 600).not_done
        assert held.batches == [2, 2, 2, 1]
        assert_same(in_flight.result(), captioner.caption(PHOTOS[:7]))


def test_a_closed_handle_never_comes_to_stand_for_another_captioner():
    with Captioner() as first:
        pass
    with Captioner() as second:
        first.close()
        with pytest.raises(Refusal, match="GLA_CLOSED"):
            first.caption(PHOTOS[:1])
        assert second.caption(PHOTOS[:1])[0].status == "GLA_OK"


def test_threads_are_capped_by_the_cpus_allowed_and_the_log_says_so():
    with Captioner(threads=1024) as captioner:
        assert captioner.info["threads"] == allowed_cpus()
        assert [line.split(",")[0] for line in captioner.warnings] == ["threads is 1024"]
        assert captioner.caption(PHOTOS[:1])[0].status == "GLA_OK"


def test_the_quota_is_the_smallest_on_the_cgroup_path(tmp_path):
    (tmp_path / "main.cpp").write_text("""
        #include <cstdio>
        #include "cpus.cpp"
        int main(int, char** argv) { std::printf("%d", gla::capi::cpu_quota(argv[1])); }
    """)
    run("c++", "-std=c++17", "-Icapi/src", tmp_path / "main.cpp", "-o", tmp_path / "quota")
    for tree in TREES:
        expected = write_tree(tmp_path / tree, tree) or 2**31 - 1
        assert int(run(tmp_path / "quota", tmp_path / tree).stdout) == expected, tree


def test_a_forked_child_is_refused_and_may_open_its_own_and_nobody_need_close():
    out, errors = run_python("""
        import os, sys
        from tests.capi.binding import Captioner, Refusal
        from tests.support.pictures import encoded, pictures

        photos = [encoded(photo, "JPEG") for photo in pictures(2)]
        parents = Captioner(threads=2)
        expected = parents.caption(photos)
        if os.fork() == 0:
            try:
                parents.caption(photos)
            except Refusal as refusal:
                print(refusal)
            parents.close()
            assert Captioner(threads=2).caption(photos) == expected
            sys.exit(0)
        assert os.wait()[1] == 0
        assert parents.caption(photos) == expected
    """)
    assert out == "GLA_CLOSED: this captioner is closed, or was opened before a fork\n"
    assert "Traceback" not in errors
