"""One factory's whole job, against its generated twin."""

import numpy as np
import pytest

import harness
from harness.comparing.request import Request
from harness.comparing.stages import prepare
from harness.errors import InputError
from harness.results.phrases import parity_sentence
from harness.results.statuses import ArmStatus
from tests.comparing.checks import KERAS, PLAIN_ARMS, TORCH, assert_passed, checked
from tests.comparing.job_data import labelled
from tests.faults import plant
from tests.frameworks import inside, patched_python


def test_both_twins_of_a_job_train_alike_to_its_validation_loss(twinbench):
    options = f"--arms {PLAIN_ARMS} --quick --set dropout=false --target-loss 0 --max-epochs 4 --json"
    ran = twinbench(f"compare {TORCH}:classifier {options}")
    assert ran.status == 0, ran.err
    result = ran.json
    assert result["workload"]["loss"] == "CrossEntropyLoss"
    assert result["workload"]["optimizer"].startswith("AdamW, learning rate up to 0.01 by CosineAnnealingLR")
    assert set(result["parity"]["errors"]) == {"outputs", "gradients", "optimiser", "schedule", "weights", "losses"}
    in_keras, in_torch = (arm["time_to_target"] for arm in result["arms"])
    assert in_torch["steps"] == 4 * 6
    # Batch norm's mean follows a bias that Adam moves by its rounding, so the two drift a little apart.
    np.testing.assert_allclose(in_keras["validation_losses"], in_torch["validation_losses"], rtol=0.02)
    assert in_torch["validation_losses"][-1] < 0.95 * in_torch["validation_losses"][0]


def test_lengths_that_vary_on_a_later_batch_axis_are_traced_and_counted():
    result = harness.compare(f"{TORCH}:tagger", arms="tf:graph", quick=True)
    (row,) = result.arms
    assert result.parity.passed, row.reason
    assert result.workload["batch_size"] == 6
    assert row.examples_per_s * row.step_s.median == pytest.approx(5.5)
    assert 2 <= row.compilations <= 4
    assert row.samples[0].recompilations == 0
    assert row.parameters == 369  # the optimiser does not hold the embedding


@pytest.mark.parametrize(
    ("factory", "arms", "note"),
    [
        (f"{TORCH}:in_float64", PLAIN_ARMS, "The model's weights were converted to float32."),
        (f"{KERAS}:tagger", "tf:fit,torch:eager", "The loss is sparse_categorical_crossentropy, and the optimiser RMS"),
        (f"{KERAS}:two_heads", PLAIN_ARMS, "The loss is huber + binary_crossentropy, and the optimiser Adagrad"),
        (f"{TORCH}:transcriber", PLAIN_ARMS, "The loss is loss, and the optimiser Adam"),
        (f"{KERAS}:transcriber", PLAIN_ARMS, "The loss is ctc, and the optimiser SGD"),
    ],
    ids=["float64", "masks", "dicts", "torch ctc", "keras ctc"],
)
def test_a_job_passes_parity(factory, arms, note):
    job, rows, parity = checked(factory, arms)
    assert_passed(rows, parity)
    assert any(each.startswith(note) for each in job.data_description["notes"])


def test_an_npz_brings_inputs_and_targets_and_a_loss_without_data_gets_made_up_ones(tmp_path):
    x, y = labelled(count=50)
    np.savez(
        tmp_path / "data.npz",
        X_train=x[:40].swapaxes(1, 2),
        y_train=y[:40],
        X_test=x[40:].swapaxes(1, 2),
        y_test=y[40:],
    )
    request = Request(f"{TORCH}:without_data", harness.Source(["data.npz"]), {"batch_size": 4}, target_loss=1)
    with prepare(request) as comparison:
        job = comparison.job
        assert (job.plan.steps, job.settings.batch_size) == (10, 4)
        assert np.concatenate([batch["target"] for batch, _ in job.validation_batches()]).tolist() == y[40:].tolist()
    with prepare(Request(f"{TORCH}:without_data")) as comparison:
        assert comparison.job.data_description["source"].startswith("random inputs like the example's, with random")


def _break_the_keras_trainer(patch, framework, task):
    if framework == "tf":
        patch.setattr("models_tf.runtime.backend.LoopTrainer", None)


def test_parity_is_not_passed_when_every_arm_of_one_side_crashed(monkeypatch):
    plant(monkeypatch, _break_the_keras_trainer)
    result = harness.compare("lstm-ae", arms=PLAIN_ARMS, quick=True, settings={"window": 3, "units": 2, "sequences": 2})
    assert [arm.status for arm in result.arms] == [ArmStatus.FAILED, ArmStatus.OK]
    assert not (result.parity.passed or result.succeeded)
    assert parity_sentence(result) == "Parity: NOT SHOWN, since every arm of TensorFlow failed."


def test_a_framework_that_is_not_installed_stays_a_row(tmp_path):
    python = {"tf": patched_python(tmp_path, "sys.modules['tensorflow'] = None")}
    _, rows, parity = checked(f"{TORCH}:classifier", python=python)
    assert rows[0].status == ArmStatus.UNAVAILABLE
    assert (parity.passed, parity.checked) == (True, ["torch:eager"])


@pytest.mark.parametrize(
    ("factory", "settings", "words"),
    [
        (f"{TORCH}:misspelt", {}, "Did you mean 'optimizer'"),
        (f"{TORCH}:loss_of_each_example", {}, r"gives a tensor of shape \(8,\)"),
        (f"{TORCH}:with_text", {}, "holds a str"),
        (f"{TORCH}:with_no_batch", {}, "has no batch"),
        (f"{TORCH}:pipeline", {}, "Name a second one"),
        (f"{TORCH}:classifier", {"batch_size": 4}, "decides the batch size"),
        (f"{KERAS}:with_own_step", {}, "a train_step of its own"),
    ],
    ids=lambda value: str(value).rpartition(":")[2],
)
def test_a_job_that_cannot_be_followed_is_refused(factory, settings, words):
    with pytest.raises(InputError, match=words):
        harness.compare(factory, settings=settings)


@inside("torch")
def test_a_jobs_first_batch_is_the_example_of_a_port(framework):
    from harness.model.file_factory import FileFactory
    from models_torch.convert.user_model import load_user_model

    assert load_user_model(FileFactory.parse(f"{TORCH}:classifier")).example["x"].shape == (8, 3, 8)


@inside("tf")
def test_a_live_keras_model_keeps_what_it_was_compiled_with(framework, tmp_path):
    import keras

    from harness.model.job_parts import JobParts
    from harness.model.live_factory import LiveFactory
    from models_tf.convert.user_job import loss_name

    def cubed(targets, outputs):
        return abs(targets - outputs) ** 3

    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.25, 0.5), cubed)
    rebuilt = JobParts(**LiveFactory.of({"model": model}, tmp_path).call())
    assert (loss_name(rebuilt), rebuilt.model.optimizer.momentum) == ("cubed", 0.5)
    model.optimizer.exclude_from_weight_decay(var_names=["bias"])
    with pytest.raises(InputError, match="cannot be handed to a worker"):
        loss_name(JobParts(**LiveFactory.of({"model": model}, tmp_path).call()))
