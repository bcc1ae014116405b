"""A block is run again until it ends, as Ray does. test_ray.py kills real workers."""

import contextlib

import pytest

from gla.errors import GlaError
from gla.jobs.ray_crashes import AttemptLog, caption_block


class Death(BaseException):
    pass


def run(paths, dies_at):
    attempt_log = AttemptLog()

    def caption(some):
        for path in some:
            if dies_at(path):
                raise Death
            yield {"path": path, "caption": "a caption"}

    def tell(method, *arguments):
        answer = getattr(attempt_log, method)(*arguments)
        if dies_at(method):
            raise Death
        return answer

    for _ in range(100):
        with contextlib.suppress(Death):
            return caption_block(0, paths, caption, tell)
    pytest.fail("it never ends")


def test_each_photo_that_always_crashes_gets_an_error_row_and_the_rest_their_captions():
    paths = ["bad", "a", *["bad"] * 10, "b", "bad"]
    rows = run(paths, lambda path: path == "bad")
    assert [row["path"] for row in rows] == paths
    assert [row["path"] for row in rows if "error" not in row] == ["a", "b"]
    assert rows[0]["error"].startswith("bad: its worker died each time")


def test_two_deaths_by_chance_blame_no_photo():
    deaths = iter([True, True])
    rows = run(["a", "b"], lambda path: path == "b" and next(deaths, False))
    assert rows == [{"path": "a", "caption": "a caption"}, {"path": "b", "caption": "a caption"}]


def test_workers_that_die_with_no_photo_in_hand_stop_the_job():
    deaths = iter([True] * 7)
    with pytest.raises(GlaError, match="workers keep dying near a"):
        run(["a"], lambda step: step == "begin" and next(deaths, False))
