"""Random generators in a live object."""

import io
import pickle
import random

import numpy as np
import pytest

from harness.doctor.random_draws import Draws, state_of
from harness.model.live_pickler import LivePickler


def watched_draws(value, draw):
    """Return what the value's copy draws in a doctor's worker, and the generators that the doctor saw draw."""
    file, draws, seen = io.BytesIO(), Draws(), []
    LivePickler(file).dump(value)
    draws.on_draw = seen.append
    with draws.watched():
        return draw(pickle.loads(file.getvalue())), seen


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_generator_keeps_its_state_and_is_watched(make):
    generator = make(3)
    generator.random()
    number, seen = watched_draws(generator, lambda copy: copy.random())
    assert number == generator.random() and state_of(seen[-1]) == state_of(generator)


@pytest.mark.parametrize("function", [np.random.rand, random.random])
def test_a_function_that_was_imported_by_name_still_draws_from_the_shared_generator(function):
    _, seen = watched_draws(function, lambda copy: copy())
    assert seen == [function.__self__]
