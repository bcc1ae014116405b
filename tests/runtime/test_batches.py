import io
import threading

import numpy as np
import pytest

from gla.runtime import batches
from tests.support.pictures import encoded, picture


def squares(photos, threads):
    found = batches.load_batches(photos, 48, 3, threads)
    return [p if isinstance(p, str) else p.square.tobytes() for b, _ in found for p in b.photos]


def test_threads_change_no_pixel_no_error_and_no_order(tmp_path):
    (tmp_path / "good.png").write_bytes(encoded(picture(0)))
    (tmp_path / "empty.png").touch()
    files = [tmp_path / name for name in ("good.png", "empty.png", "absent.png", ".", "a\0b")]
    photos = [*files, encoded(picture(1)), encoded(picture(1))[:99], picture(2)]
    photos = [*photos, io.BytesIO(encoded(picture(3)))] * 2
    assert squares(photos, 4) == squares(photos, 1)


@pytest.mark.parametrize("kind", ["file", "array", "buffer"])
def test_a_caller_may_reuse_what_it_yielded(tmp_path, kind):
    def reused():
        path, frame, buffer = tmp_path / "frame.png", picture(0).copy(), bytearray()
        for seed in range(7):
            np.copyto(frame, picture(seed))
            buffer[:] = encoded(frame)
            path.write_bytes(buffer)
            yield {"file": path, "array": frame, "buffer": buffer}[kind]
            path.unlink()

    assert squares(reused(), 4) == squares(map(picture, range(7)), 1)


def run(work, photos, threads=2):
    return batches.run_on_batches(work, batches.load_batches(photos, 48, 1, threads), threads)


def test_a_batch_does_not_wait_for_the_next_one_to_load(monkeypatch):
    slow, may_finish, load = encoded(picture(1)), threading.Event(), batches.load_pixels

    def held_up(photo, size):
        assert photo != slow or may_finish.wait(600)
        return load(photo, size)

    monkeypatch.setattr(batches, "load_pixels", held_up)
    stream = run(lambda batch, _: len(batch.pixels), [encoded(picture(0)), slow])
    first, count = next(stream)
    may_finish.set()
    assert (first.names, count, next(stream)[0].names) == (["photo 0"], 1, ["photo 1"])


def test_the_device_works_on_while_the_caller_holds_a_result_and_reading_stays_bounded():
    readers, is_third_taken, has_second_begun = [], threading.Event(), threading.Event()

    def photos():
        while True:
            readers.append(threading.current_thread())
            if len(readers) == 3:
                is_third_taken.set()
            yield encoded(picture(0))

    def work(batch, _):
        if batch.names == ["photo 1"]:
            has_second_begun.set()
        assert is_third_taken.wait(600)

    next(stream := run(work, photos()))
    assert has_second_begun.wait(600)
    assert readers == [threading.current_thread()] * 3
    stream.close()


@pytest.mark.parametrize(("count", "threads"), [(1, 2), (3, 1)])
def test_one_batch_or_one_thread_runs_on_the_callers_thread(count, threads):
    results = run(lambda *_: threading.current_thread(), [picture(0)] * count, threads)
    assert [thread for _, thread in results] == [threading.current_thread()] * count


def test_an_error_on_the_device_comes_after_the_results_before_it():
    stream = run(lambda batch, _: 1 / (batch.names != ["photo 2"]), [picture(0)] * 9)
    assert [next(stream)[1] for _ in range(2)] == [1, 1]
    with pytest.raises(ZeroDivisionError):
        next(stream)


def test_as_many_photos_are_decoded_at_once_as_there_are_threads(monkeypatch):
    all_there, load = threading.Barrier(12, timeout=600), batches.load_pixels
    monkeypatch.setattr(batches, "load_pixels", lambda *given: (all_there.wait(), load(*given))[1])
    ((batch, _),) = batches.load_batches([encoded(picture(0))] * 12, 48, 12, threads=12)
    assert len(batch.readable) == 12


def test_files_that_wait_for_a_thread_are_bounded_whatever_the_batch_size(monkeypatch):
    file, loaded, most_waiting = encoded(picture(0)), [], []

    def photos():
        for given in range(200):
            most_waiting.append(given - len(loaded))
            yield file

    def load(photo, size, load=batches.load_pixels):
        loaded.append(result := load(photo, size))
        return result

    monkeypatch.setattr(batches, "load_pixels", load)
    monkeypatch.setattr(batches, "_ALL_WAITING_FILES", 3 * len(file))
    assert sum(len(b.readable) for b, _ in batches.load_batches(photos(), 48, 256, 4)) == 200
    assert max(most_waiting) <= 3
