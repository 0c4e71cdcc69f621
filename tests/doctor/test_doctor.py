from pathlib import Path

import pytest

import harness
from harness.doctor.growth import predict_start
from tests.pooled import use_pools

EXAMPLES, OWN = Path(__file__).parents[2] / "examples", Path(__file__).with_name("own.py")
HAND_WRITTEN = Path(__file__).parents[1] / "porting/hand_written.py"
# Each broken example, with its check and a piece of the line that it must point at.
BROKEN = {
    "keras_models.py:unrolled_loop": ("unrolled-loop", "self.decoder("),
    "keras_models.py:superlinear_step": ("superlinear-step", "tf.scan"),
    "keras_models.py:no_gradient": ("no-gradient", "self.state.assign"),
    "keras_models.py:frozen_random": ("frozen-random", "np.random.uniform"),
    "keras_models.py:retracing": ("retracing", "def scale"),
    "tf_pipelines.py:frozen_random": ("frozen-random", "np.random.uniform"),
    "tf_pipelines.py:repeated_epochs": ("repeated-epochs", "tf.random.normal"),
    "tf_pipelines.py:per_example_map": ("per-example-map", "tf.map_fn"),
    "tf_pipelines.py:serial_map": ("per-example-map", ".map(lambda"),
    "tf_pipelines.py:epochs_blend": ("epochs-blend", ".repeat().shuffle("),
    "torch_models.py:superlinear_step": ("superlinear-step", "frames[:, time]"),
    "torch_models.py:unrolled_loop": ("unrolled-loop", "self.step("),
    "torch_models.py:no_gradient": ("no-gradient", ".round()"),
    "torch_models.py:graph_break": ("graph-break", "if peak > 1"),
    "torch_models.py:retracing": ("retracing", "def forward"),
    "torch_pipelines.py:duplicate_workers": ("duplicate-workers", "self.generator.normal"),
    "torch_pipelines.py:repeated_epochs": ("repeated-epochs", "self.generator.normal"),
    "torch_pipelines.py:per_example_map": ("per-example-map", "def __getitem__"),
}


def hurried(patch, framework, task):
    patch.setattr("harness.doctor.growth._START_BUDGET_S", 0)
    patch.setattr("harness.doctor.growth._LONGEST", 128)
    if framework == "tf":  # another factory may have set a seed in this shared process
        __import__("tensorflow").random.set_seed(None)
    else:  # the real compiler would take most of a minute
        patch.setattr("models_torch.doctor.compile_checks._Compiled.start", lambda self, inputs: self.counts([inputs]))


@pytest.fixture(autouse=True)
def in_pools(monkeypatch, request):
    if "real_workers" not in request.node.name:
        use_pools(monkeypatch, hurried)


@pytest.mark.parametrize("example", BROKEN)
def test_the_broken_example_is_found_and_the_mended_one_is_clean(example):
    (check, line), findings = BROKEN[example], harness.diagnose(f"{EXAMPLES}/{example}")["findings"]
    assert {finding["check"] for finding in findings} == {check}, findings
    assert line in findings[0]["place"] and example.partition(":")[0] in findings[0]["place"], findings
    if (
        f"\n{example.partition(':')[2]}_mended = " not in (EXAMPLES / example.partition(":")[0]).read_text()
        or "torch_models.py:super" in example
    ):
        mended = harness.diagnose(f"{EXAMPLES}/{example}_mended")
        assert not mended["findings"] and mended["subjects"][0]["checked"], mended


@pytest.mark.parametrize("name", ["frae", "lstm_ae", "landmarks", "siamese", "pipeline"])
@pytest.mark.parametrize("framework", ["tf", "torch"])
def test_our_own_models_and_pipelines_are_clean(framework, name):
    document = harness.diagnose(f"{OWN}:{framework}_{name}", framework=framework)
    skipped = document["subjects"][0]["skipped"]
    assert not document["findings"] and not skipped, document


def test_the_siamese_slip_is_the_third_convolution_at_twenty_times_the_cost(twinbench):
    ran = twinbench(f"doctor {EXAMPLES}/siamese.py:in_torch {EXAMPLES}/siamese.py:slipped --json")
    (finding,) = ran.json["findings"]
    assert (ran.status, finding["check"]) == (1, "model-mismatch") and "layers.Conv1D" in finding["place"]
    assert "third convolution" in finding["evidence"] and "4 against 500" in finding["evidence"]
    assert finding["figures"]["cost_ratio"] == pytest.approx(20, rel=0.05)


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ("in_keras", None),
        ("keras_epsilon", "epsilon: 1e-05 against 0.001"),
        ("keras_padding", "padding"),
        ("keras_activation", "relu"),
    ],
)
def test_two_models_are_compared_on_the_same_weights(twinbench, second, words):
    ran = twinbench(f"doctor {HAND_WRITTEN}:in_torch {HAND_WRITTEN}:{second}")
    assert ran.status == ran.out.count("Cure:") == bool(words) and (words or "No findings") in ran.out, (
        ran.out + ran.err
    )


@pytest.mark.parametrize(
    ("factory", "words"),
    [
        ("raises", ["KeyError: 'missing'", 'return {}["missing"]']),
        ("returns_a_number", ["returned int", "return 3", "DataLoader"]),
        ("fails_when_run", ["RuntimeError", "x[..., :3]"]),
    ],
)
def test_a_file_that_misbehaves_is_shown_its_own_line(twinbench, factory, words):
    ran = twinbench(f"doctor {OWN}:{factory} --framework torch")
    assert (ran.status, ran.out) == (2, "") and all(word in ran.err for word in words), ran.err


def test_real_workers_say_where_a_file_hangs(twinbench):
    ran = twinbench(f"doctor {OWN}:hangs --framework torch --timeout 2")
    assert ran.status == 2 and "still running after 2 s" in ran.err and "time.sleep(600)" in ran.err


def test_a_prediction_keeps_the_fixed_part_of_a_start_fixed():
    assert predict_start({4: 10.4, 8: 10.8, 400: 50.0}, 400) == 50
    assert 10 + 300 < predict_start({4: 10.4, 200: 30.0}, 3000) < 10 + 600
