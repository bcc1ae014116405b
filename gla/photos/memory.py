"""The memory that photos may take while they are decoded. capi/src/photos/memory.h is alike."""

import os
import threading
from typing import Self

DECODING_BYTES = 1_000_000_000  # for all threads of the process


class Budget:
    """Bytes that threads share. Whoever needs more than there is gets all of it, alone."""

    def __init__(self, limit: int) -> None:
        self._limit, self._taken = limit, 0
        self._given_back = threading.Condition()
        self._next_in_line = threading.Lock()  # or small photos could keep a large one out for ever

    def take(self, count: int) -> None:
        with self._next_in_line, self._given_back:
            self._given_back.wait_for(lambda: not self._taken or self._taken + count <= self._limit)
            self._taken += count

    def give_back(self, count: int) -> None:
        with self._given_back:
            self._taken -= count
            self._given_back.notify()


class Reservation:
    """One photo's part of the process's budget, from `reserve` to the end of the block."""

    def __init__(self, *, alone: bool = False) -> None:
        self.needed = self._taken = 0
        self._budget, self._least = _decoding, DECODING_BYTES if alone else 1

    def reserve(self, count: int) -> None:
        self.needed = count
        if not self._taken:  # a large or repaired file asks twice
            self._budget.take(taken := max(count, self._least))
            self._taken = taken

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._budget.give_back(self._taken)


def _start_anew() -> None:
    global _decoding
    _decoding = Budget(DECODING_BYTES)


_decoding = Budget(DECODING_BYTES)
os.register_at_fork(after_in_child=_start_anew)  # the threads that hold it are not in the child
