"""`compare --inference`."""

import csv

import pytest

import harness
from harness.results.statuses import ArmStatus, Role
from tests.comparing.checks import KERAS, TORCH, assert_passed, checked
from tests.faults import plant

_ARMS = "tf:graph,torch:eager,tflite:float32,onnx:float32,tflite:int8"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    out = tmp_path_factory.mktemp("served")
    return harness.compare(f"{TORCH}:autoencoder", inference=True, arms=_ARMS, quick=True, explain=True, out=out)


def test_every_arm_has_its_latencies_and_its_error(served):
    assert served.succeeded
    assert [arm.status for arm in served.arms] == [ArmStatus.OK] * 5
    for arm in served.arms:
        assert 0 < arm.latency_s.median <= arm.tail_latency_s.median
        assert arm.examples_per_s == pytest.approx(4 / arm.step_s.median)
        assert (arm.error > 1e-4) == (arm.role == Role.QUANTISED)
        assert bool(arm.file_bytes) == (arm.role in (Role.PORTED, Role.QUANTISED))
    assert served.parity.errors["outputs"] < 1e-5
    assert all({"0", "2"} <= {layer.name for layer in arm.breakdown.layers} for arm in served.arms[:2])


def test_files_take_part_only_in_the_third_verdict_and_a_quantised_one_in_none(served):
    for name in ("stock", "tuned"):
        assert {served.verdicts[name].faster, served.verdicts[name].slower} == {"tf:graph", "torch:eager"}
    ranked = [arm.id for arm in sorted(served.arms[:4], key=lambda arm: arm.step_s.median)]
    assert [served.verdicts["float32"].faster, served.verdicts["float32"].slower] == ranked[:2]


def test_a_report_shows_it_and_a_diff_never_sets_it_against_training(served, tmp_path):
    harness.report(served.folder, out="report")
    assert "99th percentile" in (tmp_path / "report/report.md").read_text()
    with open(tmp_path / "report/report.csv") as file:
        assert [row["task"] for row in csv.DictReader(file)] == ["inference"] * 5
    stored = (tmp_path / served.folder / "result.json").read_text()
    (tmp_path / "training.json").write_text(stored.replace('"inference": true', '"inference": false'))
    assert harness.diff(served.folder, served.folder)["status"] == "passed"
    mixed = harness.diff(served.folder, "training.json")
    assert mixed["status"] == "not_comparable"
    assert mixed["comparisons"][0]["workload_differences"] == ["task: inference against training"]


def test_two_hand_written_models_answer_with_the_weights_of_the_first():
    options = {"against": f"{KERAS}:classifier", "inference": True, "settings": {"batch_size": 2}}
    job, rows, parity = checked(f"{TORCH}:classifier", **options)
    assert_passed(rows, parity)
    assert job.inputs.shapes[0] == {"x": (2, 3, 8)}


def _double_the_answers(patch, framework, task):
    if type(task).__name__ == "AnswerInputs":
        from models_torch.runtime.server import TorchServer

        answer = TorchServer.answer
        patch.setattr(TorchServer, "answer", lambda *given: {name: 2 * y for name, y in answer(*given).items()})


def test_a_wrong_answer_of_a_workload_is_a_mismatch(monkeypatch):
    plant(monkeypatch, _double_the_answers)
    settings = {"window": 3, "units": 2, "sequences": 2}
    _, (row,), parity = checked("lstm-ae", "torch:eager", inference=True, settings=settings)
    assert row.status == ArmStatus.MISMATCH
    assert not parity.passed
