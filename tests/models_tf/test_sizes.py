"""Free sizes are known by their samples, which must tell equal ones from different ones."""

import itertools

from tests.frameworks import inside


@inside("tf")
def test_equal_sizes_are_one_object_and_others_are_not(framework):
    from models_tf.convert.capture.sizes import Sizes, combined

    sizes = Sizes()
    batch, time = sizes.new("batch", 4), sizes.new("time", 4)
    assert (time + 1) // 2 is time - time // 2 and batch * time * 6 // (3 * batch) is time * 2 and time - time == 0
    limited = [combined("minimum", time, limit) for limit in (2, 3, 100, 100_000)]
    assert len({batch, time, time // 2, time - time // 2, *limited}) == 8 and not {2, 3}.intersection(limited)


@inside("tf")
def test_the_length_of_a_slice_is_pythons_at_every_sample(framework):
    from models_tf.convert.capture.sizes import Sizes, samples_of, sliced_length

    time = Sizes().new("time", 10)
    bounds = (None, -7, -1, 0, 2, 30)
    for start, end, step in itertools.product(bounds, bounds, (1, 3)):
        expected = [len(range(length)[start:end:step]) for length in time.samples]
        assert samples_of(sliced_length(time, start, end, step)).tolist() == expected
