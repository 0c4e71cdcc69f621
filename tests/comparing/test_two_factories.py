"""`compare A B`."""

import json

import pytest

import harness
from harness.errors import InputError
from harness.results.statuses import ArmStatus
from harness.results.storage import load_results
from tests.comparing.checks import KERAS, TORCH, assert_passed, checked


@pytest.mark.parametrize("files", [(TORCH, KERAS), (KERAS, TORCH)], ids=["torch first", "keras first"])
def test_the_frameworks_own_differences_are_aligned_and_listed(files):
    _, rows, parity = checked(f"{files[0]}:classifier", against=f"{files[1]}:classifier")
    assert_passed(rows, parity)
    assert "schedule" in parity.errors
    listed = " ".join(parity.adjustments)
    aligned = ["A's padding", "A's epsilon", "A's momentum", "after a softmax", "two biases", "axes in another order"]
    aligned += ["flatten order", "cosine rises again", "each its framework's default", "the same examples in an epoch"]
    assert [words for words in aligned if words not in listed] == []


def test_two_keras_jobs_are_held_to_the_first_in_float64():
    _, rows, parity = checked(f"{KERAS}:tagger", "A/tf:eager,B/tf:fit", against=f"{KERAS}:tagger")
    assert_passed(rows, parity)
    assert [row.id for row in rows] == ["A/tf:eager", "B/tf:fit"]
    assert 0 < rows[0].parity.errors["outputs"] < 1e-6  # its own float32 would agree exactly


def test_each_slip_is_named_with_both_values_and_nothing_is_timed(twinbench):
    ran = twinbench(f"compare {TORCH}:classifier {TORCH}:with_slips --out out")
    assert ran.status == 1
    shown = " ".join(ran.out.split())
    assert "The weight decay is 0.05 against 0.5. Set weight_decay to 0.05 in B." in shown
    assert "The dropout rate is 0.2 against 0.4." in shown
    assert "The batch size is 8 against 16." in shown
    assert "sum against mean" in shown
    (result,) = load_results("out")
    assert len(result.parity.differences) == 4
    assert not any(arm.samples for arm in result.arms)


def test_the_gate_finds_what_no_setting_shows():
    _, rows, parity = checked(f"{TORCH}:classifier", "torch:eager", against=f"{TORCH}:with_another_gradient")
    assert [row.status == ArmStatus.MISMATCH for row in rows] == [False, True]
    assert rows[1].parity.stage == "gradients"
    assert not parity.passed


def test_other_models_are_timed_on_request_and_marked(twinbench, tmp_path):
    options = "--arms torch:eager --quick --allow-different --explain --out out"
    ran = twinbench(f"compare {TORCH}:classifier {TORCH}:with_another_activation {options}")
    assert ran.status == 0, ran.err
    (result,) = load_results("out")
    assert not (result.same_work or result.parity.passed)
    assert "Before it comes tanh in B, and relu in A" in result.parity.differences[0]
    verdict = result.verdicts["stock"]
    assert {verdict.faster, verdict.slower} == {"A/torch:eager", "B/torch:eager"}
    assert not verdict.one_framework
    assert "do NOT do the same work" in verdict.summary
    assert "do NOT do the same work" in (tmp_path / "out/report.html").read_text()
    assert all(arm.input_wait_share > 0 and arm.breakdown.layers for arm in result.arms)


def test_a_sweep_times_two_pipelines_and_refuses_unlike_ones(twinbench, tmp_path):
    workloads = json.dumps([f"{TORCH}:pipeline", f"{TORCH}:scaled_pipeline"])
    (tmp_path / "suite.toml").write_text(f'workload = {workloads}\nagainst = "{KERAS}:pipeline"\nquick = true\n')
    assert twinbench("sweep suite.toml --out swept").status == 1
    alike, unlike = load_results("swept")
    assert alike.succeeded
    assert [arm.id for arm in alike.arms] == ["torch:own", "tf:own"]
    assert alike.command.startswith(f"twinbench compare {TORCH}:pipeline {KERAS}:pipeline")
    assert "are not the other's" in unlike.parity.differences[0]
    assert harness.diff("swept", "swept")["status"] == "passed"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"against": "lstm-ae"}, "is no factory"),
        ({"against": f"{TORCH}:pipeline"}, "Compare two pipelines, or two jobs"),
        ({"against": f"{KERAS}:classifier", "arms": "torch:eager"}, "names no arm of B"),
        ({"against": f"{TORCH}:classifier", "arms": "torch:eager,tf:graph"}, "Neither A nor B can run tf:graph"),
        ({"allow_different": True}, "is for two factories"),
    ],
)
def test_a_pair_that_makes_no_sense_is_refused(options, words):
    with pytest.raises(InputError, match=words):
        harness.compare(f"{TORCH}:classifier", **options)
