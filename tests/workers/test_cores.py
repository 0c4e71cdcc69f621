"""Which cores the workers of two commands get, on a made-up machine with many."""

import itertools
import os

import pytest

from harness.workers import cores


@pytest.fixture
def new_command(monkeypatch):
    """Return a function that makes this process choose as a new one would. Earlier claims stay in force."""
    first = 10_000 * os.getpid()  # numbers that no real command claims
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(first, first + 8)))
    monkeypatch.setattr(cores, "_claims", [])

    def choose(count, busy=()):
        ticks = itertools.count()
        monkeypatch.setattr(cores, "busy_seconds", lambda: dict.fromkeys([first + each for each in busy], next(ticks)))
        monkeypatch.setattr(cores, "_chosen", [])
        chosen = cores.cores_for(count)
        assert cores.cores_for(count) == chosen
        return [core - first for core in chosen]

    yield choose
    for claim in cores._claims:
        claim.close()


def test_commands_take_different_cores_while_there_are_any(new_command):
    assert [new_command(3) for _ in range(3)] == [[0, 1, 2], [3, 4, 5], [0, 6, 7]]


def test_cores_that_other_programs_use_come_last(new_command):
    assert new_command(2, busy=[0, 2]) == [1, 3]
