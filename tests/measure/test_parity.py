import dataclasses

import numpy as np
import pytest

from harness.measure.expectation import expect_trace
from harness.measure.observation import Observation
from harness.numerics import relative_error
from harness.workloads.contract import State
from tests.frameworks import backend, call_in
from tests.gate import assert_parity, check, gate_for, tiny_job


def losses_of(framework, mode, job, steps):
    trainer, losses = backend(framework).trainer(job, mode), []
    trainer.load(State(job.initial_weights()))
    trainer.run(lambda loss: losses.append(float(loss)) or len(losses) < steps)
    return np.array(losses)


def test_loss_curves_agree_over_100_steps(tmp_path):
    job = tiny_job(tmp_path, window=20, learning_rate=3e-3)
    expected = call_in("torch", losses_of, "torch", "eager", job, 100)
    assert expected[-10:].mean() < 0.7 * expected[0]
    for mode in ("graph", "xla"):
        np.testing.assert_allclose(call_in("tf", losses_of, "tf", mode, job, 100), expected, rtol=1e-4)


@pytest.mark.parametrize("seed", range(30))
def test_no_false_alarm(tmp_path, seed):
    arms = ["torch:eager", "tf:graph"] if seed < 10 else ["torch:eager"]
    assert_parity(tiny_job(tmp_path, seed=seed, window=40, batch_size=16), *arms)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("frae", {"codebook_size": 64, "window": 30}),
        ("frae", {"activations": "relu"}),
        ("siamese", {}),
        ("landmarks", {}),
    ],
)
def test_no_false_alarm_where_choices_can_flip(tmp_path, name, changes, seed):
    assert_parity(tiny_job(tmp_path, name, seed=seed, **changes), "torch:eager")


def wrong_activation(patch):
    from models_torch.twins import frae_model

    patch.setitem(frae_model.ACTIVATIONS, "swish", frae_model.ACTIVATIONS["relu"])


def stock_epsilon(patch):
    import keras

    patch.setattr("models_tf.runtime.updater.AlignedAdam", lambda *given, clip_norm: keras.optimizers.Adam(*given))


def transposed_square_weight(patch):
    from models_torch import layer_map

    honest = layer_map.slots

    def slots(model):
        found = honest(model)
        return found | {"decoder_1.kernel": dataclasses.replace(found["decoder_1.kernel"], layout=np.asarray)}

    patch.setattr(layer_map, "slots", slots)


def skipped_update(patch):
    import torch

    calls, honest = iter(range(100)), torch.optim.Adam.step
    patch.setattr(torch.optim.Adam, "step", lambda self: None if next(calls) == 4 else honest(self))


def weight_never_updated(patch):
    import torch

    honest = torch.optim.Adam.step

    def step(self):
        self.param_groups[0]["params"][3].grad = None
        honest(self)

    patch.setattr(torch.optim.Adam, "step", step)


def cut_feedback(patch):
    from models_torch.twins.frae_model import Frae

    honest = Frae.step
    patch.setattr(Frae, "step", lambda self, frame, state: honest(self, frame, state.detach()))


def farthest_of_two(patch):
    from models_torch.twins.frae_model import Quantiser

    def forward(self, latent):
        indices = (latent.detach()[:, None] - self.codebook).square().sum(-1).topk(2, largest=False).indices[:, 1]
        return self.codebook[indices] + (latent - latent.detach()), indices

    patch.setattr(Quantiser, "forward", forward)


def both_lstm_biases_trained(patch):
    import torch

    patch.setattr(torch.Tensor, "requires_grad_", lambda self, wanted=True: self)


def biased_moving_variance(patch):
    import keras

    patch.setattr("models_tf.twins.landmarks.UnbiasedBatchNormalization", keras.layers.BatchNormalization)


def torch_gate_order(patch):
    patch.setattr("harness.model.layouts.gru_weight", np.transpose)


def keras_norm_epsilon(patch):
    import keras

    honest = keras.layers.BatchNormalization.__init__
    patch.setattr(
        keras.layers.BatchNormalization, "__init__", lambda self, **named: honest(self, **named | {"epsilon": 1e-2})
    )


@pytest.mark.parametrize(
    ("fault", "arm", "name", "changes", "words"),
    [
        (wrong_activation, "torch:eager", "frae", {}, ["outputs", "encoder_2", "activation"]),
        (stock_epsilon, "tf:graph", "frae", {}, ["encoder_0.kernel", "epsilon is added before"]),
        (transposed_square_weight, "torch:eager", "frae", {}, ["outputs", "decoder_1"]),
        (skipped_update, "torch:eager", "frae", {}, ["encoder_0.kernel after 10 steps", "skipped", "9 in 10"]),
        (weight_never_updated, "torch:eager", "frae", {}, ["encoder_1.bias", "skipped"]),
        (cut_feedback, "torch:eager", "frae", {}, ["gradient of encoder_0.kernel"]),
        (farthest_of_two, "torch:eager", "frae", {"codebook_size": 64, "window": 50}, ["outputs"]),
        (skipped_update, "torch:eager", "siamese", {}, ["skipped"]),
        (both_lstm_biases_trained, "torch:eager", "lstm-ae", {}, ["trains 621 parameters where the workload has 573"]),
        (torch_gate_order, "torch:eager", "lstm-ae", {"cell": "gru"}, ["outputs", "differs is encoder"]),
        (
            biased_moving_variance,
            "tf:eager",
            "landmarks",
            {"window": 4, "batch_size": 2},
            ["blocks_0_norm.moving_variance"],
        ),
        (keras_norm_epsilon, "tf:eager", "landmarks", {}, ["outputs", "blocks_0_norm"]),
    ],
)
def test_a_planted_fault_is_caught_and_named(tmp_path, fault, arm, name, changes, words):
    (outcome,) = check(tiny_job(tmp_path, name, **changes), arm, fault=fault)
    assert not outcome.passed
    assert all(word in outcome.message for word in words), outcome.message


def test_a_chaotic_case_is_checked_on_a_shorter_sequence(tmp_path):
    job = tiny_job(tmp_path, window=400, batch_size=2, sequences=4)
    wild = {name: 4 * value for name, value in job.initial_weights().items()}
    (outcome,) = check(job, "torch:eager", weights=wild)
    assert outcome.passed
    assert "float32 differs from its float64" in outcome.ill_conditioned
    assert not check(job, "torch:eager", fault=wrong_activation, weights=wild)[0].passed


def test_an_index_may_flip_at_a_near_tie_and_nowhere_else(tmp_path):
    job = tiny_job(tmp_path, codebook_size=2)
    weights = job.initial_weights()
    clear = gate_for(job, weights).expected
    assert not clear.left_out["outputs"]["outputs"].any()
    trace = expect_trace(job, job.workload.reference(), weights)
    first_latent = next(call.inputs for call in trace if call.layer == "decoder_0")[0, :6]
    tied = np.stack([first_latent + 1e-8, first_latent - 1e-8])
    gate = gate_for(job, weights | {"quantiser.codebook": tied})
    assert gate.expected.left_out["outputs"]["outputs"].all()
    outputs = {"outputs": clear.stages["outputs"]["outputs"] + 0.1}
    flipped = Observation({"outputs": outputs, "weights": {}}, parameters=1774, updates=10)
    assert gate.judge(flipped).errors["outputs"] == 0
    assert gate_for(job, weights).judge(flipped).stage == "outputs"


def test_elements_with_a_true_gradient_of_zero_are_left_out_and_counted(tmp_path):
    job = tiny_job(tmp_path, "landmarks")
    (outcome,) = check(job, "torch:eager")
    assert outcome.left_out["gradients"] == job.settings.width  # attention's key bias
    assert job.settings.width <= outcome.left_out["weights"] < 0.05 * job.model.parameter_count(job.settings)


@pytest.mark.parametrize("found", [None, np.ones(3), np.array([1, np.nan]), np.array([1, np.inf])])
def test_what_cannot_be_compared_never_passes(found):
    assert relative_error(found, np.ones(2)) == np.inf
