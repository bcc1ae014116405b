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


def test_a_batch_does_not_wait_for_the_next_one_to_load(monkeypatch):
    slow, may_finish, load = encoded(picture(1)), threading.Event(), batches.load_pixels

    def held_up(photo, size):
        assert photo != slow or may_finish.wait(600)
        return load(photo, size)

    monkeypatch.setattr(batches, "load_pixels", held_up)
    stream = batches.load_batches([encoded(picture(0)), slow], 48, 1, threads=2)
    first, upcoming = next(stream)
    may_finish.set()
    assert (first.names, upcoming, next(stream)[0].names) == (["photo 0"], None, ["photo 1"])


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
