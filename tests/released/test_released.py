"""What format 1 offered still works, and what it stored still opens. `record.py` wrote `format-1/`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import harness
from harness.model.checkpoint import load_checkpoint
from harness.results.storage import load_results
from tests.documents import assert_within
from tests.frameworks import call_in
from tests.released.interface import command_options, json_fields, package_signatures
from tests.released.record import COMMANDS, write_inputs

RELEASED = Path(__file__).with_name("format-1")


def recorded(name):
    return json.loads((RELEASED / f"{name}.json").read_text())


@pytest.fixture
def stored():
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)


def test_every_released_flag_is_offered_as_it_was():
    offered = command_options()
    for command, options in recorded("options").items():
        assert {name: offered[command].get(name) for name in options} == options, command
        assert not any(offered[command][name]["required"] for name in offered[command].keys() - options.keys())


@pytest.mark.parametrize(("package", "framework"), [("harness", None), ("models_tf", "tf"), ("models_torch", "torch")])
def test_every_released_call_still_fits_its_signature(package, framework):
    offered = call_in(framework, package_signatures, package) if framework else package_signatures(package)
    for name, before in recorded("signatures")[package].items():
        positional = [parameter for parameter in before if parameter[1] != "KEYWORD_ONLY"]
        assert offered[name][: len(positional)] == positional, name
        assert all(parameter in offered[name] for parameter in before), name
        assert all(parameter[2] is not None for parameter in offered[name] if parameter not in before), name


def test_every_released_json_field_is_still_printed(twinbench):
    write_inputs()
    for name, fields in recorded("fields").items():
        ran = twinbench(f"{COMMANDS[name]} --json")
        assert not set(fields) - json_fields(ran.json), (name, ran.err)


@pytest.mark.parametrize("folder", ["compared", "compared-factory"])
def test_a_stored_result_opens_whole(twinbench, stored, folder):
    (result,) = load_results(folder)
    assert_within(json.loads(Path(folder, "result.json").read_text()), result.to_dict())
    assert twinbench(f"report {folder} --out report").status == 0


def test_a_stored_result_of_a_users_model_is_the_same_work_as_a_new_one(twinbench, stored):
    twinbench(COMMANDS["compare factory"].replace("compared-factory", "again"), "--threads", threads_of_the_release())
    (comparison,) = harness.diff("compared-factory", "again")["comparisons"]
    assert comparison["workload_differences"] == []


def threads_of_the_release():
    return load_results("compared-factory")[0].settings["threads"]


def test_a_stored_sweep_has_nothing_left_to_run(stored):
    cases = harness.sweep("suite.toml", out="swept")["cases"]
    assert [(case["status"], case["kept"]) for case in cases] == [("ok", True)] * 2


# With the loss of the next epoch when the release itself resumes.
@pytest.mark.parametrize(
    ("workload", "loss"), [("frae", 1.434761), ("lstm-ae", 0.474010), ("landmarks", 2.505414), ("siamese", 0.497235)]
)
def test_a_stored_checkpoint_resumes(stored, workload, loss):
    before = load_checkpoint(workload)
    report = harness.train(resume=workload, arm="torch:eager", epochs=3)
    after = load_checkpoint(workload)
    assert (report["status"], after.run.history[:2]) == ("finished", before.run.history)
    assert after.state.step == before.state.step * 3 // 2 and after.weights_sha256() != before.weights_sha256()
    assert report["losses"][0] == pytest.approx(loss, rel=1e-3)


@pytest.mark.parametrize("framework", ["tf", "torch"])
def test_stored_indices_decode_to_the_same_series(stored, framework):
    again = harness.decode("frae", "encoded", framework=framework, out="again")["file"]
    expected = harness.read_data("decoded/decoded.csv").values
    np.testing.assert_allclose(harness.read_data(again).values, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("file", ["model.keras", "model.pt"])
def test_a_stored_port_is_a_source_again(stored, file):
    before = json.loads(Path("ported/port.json").read_text())
    report = harness.port(f"ported/{file}", to="torch", out="again")
    assert report["passed"] and report["source"]["weights_sha256"] == before["source"]["weights_sha256"]
    assert report["preprocessing"] == {**before["preprocessing"], "normalised_text": False, "split_by_class": False}
