import numpy as np
import pytest

from harness import InputError
from harness.workloads.reference import in_precision
from harness.workloads.registry import find_workload
from tests.gate import tiny_job


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("frae", {"history": 2, "activations": "elu,sigmoid"}),
        ("lstm-ae", {}),
        ("landmarks", {"loss": "ctc"}),
        ("siamese", {}),
    ],
)
def test_reference_gradients_match_finite_differences(tmp_path, name, changes):
    job, generator = tiny_job(tmp_path, name, **changes), np.random.default_rng(0)
    weights = {name: value + generator.normal(0, 0.05, value.shape) for name, value in job.initial_weights().items()}
    batch, run = in_precision(job.first_batch(), np.float64), job.workload.reference().run
    gradients = run(job.settings, weights, batch, True).gradients
    direction = {name: generator.standard_normal(value.shape) for name, value in gradients.items()}
    ahead, behind = (
        run(
            job.settings, weights | {name: weights[name] + step * part for name, part in direction.items()}, batch, True
        ).loss
        for step in (1e-7, -1e-7)
    )
    assert (ahead - behind) / 2e-7 == pytest.approx(
        sum((gradients[name] * direction[name]).sum() for name in gradients), 1e-5
    )


def test_the_default_frae_and_the_full_siamese_have_their_published_sizes():
    frae, siamese = find_workload("frae"), find_workload("siamese")
    assert frae.parameter_count(frae.defaults) == 17 * 20 + 21 * 20 + 21 * 6 + 15 * 20 + 21 * 20 + 21 * 8
    shapes = siamese.shapes(siamese.defaults.changed({"size": "full"}))
    assert (shapes["convolutions_2.kernel"], shapes["dense_0.kernel"]) == ((4, 800, 500), (33 * 300, 1250))


def test_no_sentence_is_in_both_training_and_validation(tmp_path):
    examples = tiny_job(tmp_path, "siamese", vocabulary=500).examples
    train, validation = (
        {text.tobytes() for batch in windows.in_order(64) for pair in batch["x"] for text in pair.T}
        for windows in (examples.train, examples.validation)
    )
    assert validation and not train & validation


def test_settings_are_read_from_text():
    changed = find_workload("frae").defaults.changed({"hidden": "[8, 4]", "feedback-gradient": "False", "stride": "3"})
    assert (changed.hidden, changed.feedback_gradient, changed.stride) == ((8, 4), False, 3)
    assert changed.changed({"hidden": ""}).hidden == changed.changed({"hidden": "[]"}).hidden == ()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"hiden": "3"}, "Did you mean 'hidden'"),
        ({"window": "2.5"}, "whole number"),
        ({"learning_rate": "nan"}, "must be a number"),
        ({"hidden": "4,0"}, "at least 1"),
        ({"activations": "tanh,relu,tanh"}, "2 hidden layers but 3"),
        ({"shuffle": "every_epoch"}, "Did you mean 'every-epoch'"),
    ],
)
def test_wrong_settings_are_refused(changes, words):
    with pytest.raises(InputError, match=words):
        find_workload("frae").defaults.changed(changes)
