import numpy as np
import pytest

from harness.workloads.contract import State
from tests.frameworks import BOTH, backend, call_in, inside, tensor, twins
from tests.gate import assert_parity, tiny_job

STOCK = ("tf:graph", "torch:eager")
ODD_FRAE = {"hidden": "7,5,4", "activations": "relu,elu,sigmoid", "history": 3, "channels": 2, "codebook_size": 5}
SEARCH = {"encoder": "search", "codebook_size": 5, "channels": 3}
FALLING = {"schedule": "cosine", "schedule_steps": 7, "clip_norm": 0.001}


@pytest.mark.parametrize(
    ("name", "changes", "arms"),
    [
        ("frae", FALLING, ("tf:eager", "tf:unrolled", "tf:fit", "torch:fused")),
        ("frae", {**ODD_FRAE, "augment": "all"}, (*STOCK, "tf:xla", "torch:compile")),
        ("frae", {"hidden": "", "latent_activation": "tanh", "last_batch": "keep", "batch_size": 10}, STOCK),
        ("frae", {"feedback_gradient": False, "history": 2, "hidden": 4, "train_encoder": False}, (*STOCK, "tf:xla")),
        ("frae", {"pipeline": "per-item", "augment": "noise,time-mask"}, STOCK),
        (
            "frae",
            {**SEARCH, "history": 3, "cold_starts": 2, "adaptive_gain": True, **FALLING},
            (*STOCK, "tf:xla", "tf:fit", "torch:compile"),
        ),
        ("frae", {**SEARCH, "hidden": "", "feedback_gradient": False}, STOCK),
        ("lstm-ae", {}, (*STOCK, "tf:xla", "tf:fit", "torch:compile")),
        ("lstm-ae", {"cell": "gru", "pipeline": "materialised"}, STOCK),
        ("landmarks", {"augment": "all"}, (*STOCK, "tf:fit")),
        ("landmarks", {"loss": "ctc"}, (*STOCK, "tf:xla", "torch:compile")),
        ("siamese", {**FALLING, "schedule": "linear"}, (*STOCK, "tf:xla")),
    ],
)
def test_twins_compute_the_reference(tmp_path, name, changes, arms):
    assert_parity(tiny_job(tmp_path, name, **changes), *arms)


def one_step(framework, mode, job):
    trainer = backend(framework).trainer(job, mode)
    trainer.load(State(job.initial_weights()))
    trainer.run(lambda loss: False)
    return trainer, job


def graph_nodes(mode, job):
    trainer, _ = one_step("tf", mode, job)
    graph = trainer.step.get_concrete_function(trainer.feeder.batches(0).element_spec).graph.as_graph_def()
    return len(graph.node) + sum(len(function.node_def) for function in graph.library.function)


@pytest.mark.parametrize(("mode", "grows"), [("graph", False), ("xla", False), ("unrolled", True)])
def test_only_the_unrolled_graph_grows_with_the_sequence(tmp_path, mode, grows):
    short, long = (
        call_in("tf", graph_nodes, mode, tiny_job(tmp_path, window=window, hidden=""))
        for window in ((4, 16) if grows else (200, 3000))
    )
    assert long > 2 * short if grows else long == short


@inside("tf")
def test_the_xla_loop_stacks_only_its_states(framework, tmp_path):
    """Each stack that autodiff adds to the loop is copied in every iteration, which makes the step quadratic."""
    trainer, _ = one_step("tf", "xla", tiny_job(tmp_path))
    graph = trainer.step.get_concrete_function(trainer.feeder.batches(0).element_spec).graph.as_graph_def()
    operations = [node.op for function in graph.library.function for node in function.node_def]
    assert "TensorListPushBack" not in operations
    assert operations.count("TensorListSetItem") == 2  # the outputs, which are the states, and the frames' gradients


@inside("torch")
def test_the_compiled_chunk_serves_every_length(framework, tmp_path):
    trainer, _ = one_step("torch", "compile", tiny_job(tmp_path, hidden="", window=6))
    compiled = trainer.compilations()
    for length in (1, 8, 41):
        trainer.step({"x": tensor("torch", np.ones((8, length, 8), np.float32))})
    assert trainer.compilations() == compiled > 0


@inside("torch")
def test_an_uncompiled_lstm_is_reported(framework, tmp_path):
    import torch

    torch._dynamo.reset()
    trainer, _ = one_step("torch", "compile", tiny_job(tmp_path, "lstm-ae"))
    assert "uncompiled: nn.LSTM" in trainer.notes()[0]


@pytest.mark.parametrize("name", ["Frae", "SearchCodec"])
@inside(*BOTH)
def test_streaming_equals_the_whole_sequence(framework, name):
    to_numpy = backend(framework).to_numpy
    model = getattr(twins(framework), name)(channels=3, history=2, codebook_size=16)
    x = np.random.default_rng(0).standard_normal((2, 9, 3), np.float32)
    whole, state = model.run(tensor(framework, x)), None
    for time in range(9):
        frame = model.run(tensor(framework, x[:, time : time + 1]), state)
        state = frame["state"]
        for name in ("output", "latents", "indices"):
            np.testing.assert_allclose(to_numpy(frame[name])[:, 0], to_numpy(whole[name])[:, time], atol=1e-6)
    np.testing.assert_array_equal(to_numpy(model.decode(whole["indices"])["output"]), to_numpy(whole["output"]))


@inside("tf")
def test_keras_twins_train_in_a_plain_fit(framework):
    x = np.sin(np.arange(20 * 6 * 3, dtype=np.float32)).reshape(20, 6, 3)
    for model in (twins("tf").Frae(channels=3), twins("tf").lstm_autoencoder(3, 8)):
        model.compile("adam", "mse")
        losses = model.fit(x, x, batch_size=8, epochs=5, verbose=0).history["loss"]
        assert losses[-1] < losses[0]


@pytest.mark.parametrize("name", ["landmarks", "siamese"])
@inside(*BOTH)
def test_dropout_acts_in_training_alone_and_repeats_from_its_seed(framework, tmp_path, name):
    job = tiny_job(tmp_path, name, dropout=0.5)
    trainer = backend(framework).trainer(job, "eager")

    def first_loss(seed):
        losses = []
        trainer.load(State(job.initial_weights()))
        trainer.reseed(seed)
        trainer.run(lambda loss: losses.append(float(loss)))
        return losses[0]

    assert first_loss(1) == first_loss(1) != first_loss(2)
    assert trainer.evaluate(job.first_batch())[0] == trainer.evaluate(job.first_batch())[0]
