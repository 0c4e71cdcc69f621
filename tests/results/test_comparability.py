"""What a result records about its machine, and when `diff` forms a ratio."""

import copy

import pytest

import harness
from harness.measure.environment import describe_environment
from harness.results.phrases import verdict_paragraphs
from harness.results.storage import load_results
from harness.workers.launcher import Launcher
from tests.results.test_report import REFERENCE, variant

ZEN_3 = {"vendor": "AuthenticAMD", "family": 25, "model": 1, "instruction_set": ["avx", "avx2"]}


def recent(name, processor=ZEN_3, variables=None, onednn=False, searched=None):
    """Write a result as this release does. `searched` is the arm that its search tuned, and that one's step time."""

    def change(document):
        document["environment"] |= {"processor": processor, "variables": variables or {}}
        document["environment"]["frameworks"]["tf"] |= {"onednn": onednn, "thread_pools": {"intra_op": 2}}
        if searched is not None:
            document["tuning"] = {}
        if searched:
            base, step_s = searched
            row = copy.deepcopy(next(arm for arm in document["arms"] if arm["id"] == base))
            row |= {"id": f"{base}+tuned", "role": "tuned", "tuned_from": base, "switches": {"onednn": "on"}}
            document["arms"].append(row | {"step_s": dict.fromkeys(("median", "low", "high"), step_s)})

    return variant(name, change)


def test_a_result_records_the_processor_and_every_variable_that_moves_a_timing(monkeypatch):
    moving = ["MALLOC_TRIM_THRESHOLD_", "OMP_WAIT_POLICY", "LD_PRELOAD", "TF_ENABLE_ONEDNN_OPTS", "MKL_CBWR"]
    idle = ["OMP_NUM_THREADS", "TORCHINDUCTOR_CACHE_DIR", "TF_CPP_MIN_LOG_LEVEL", "SECRET_TOKEN"]
    for name in moving + idle:
        monkeypatch.setenv(name, "")
    environment = describe_environment({}, Launcher())
    assert [name for name in moving + idle if name in environment["variables"]] == moving
    assert {"sse2", "asimd"} & set(environment["processor"]["instruction_set"])
    assert not {"hypervisor", "smep"} & set(environment["processor"]["instruction_set"])


@pytest.mark.parametrize(
    ("new", "words"),
    [
        ({"processor": ZEN_3 | {"model": 17}}, "cpu model: 1 against 17"),
        ({"processor": ZEN_3 | {"instruction_set": ["avx", "avx2", "avx512f"]}}, "set: nothing more against avx512f"),
        ({"variables": {"MALLOC_TRIM_THRESHOLD_": "65536"}}, "MALLOC_TRIM_THRESHOLD_: unset against 65536"),
    ],
)
def test_other_hardware_or_variables_are_not_comparable(twinbench, new, words):
    ran = twinbench(f"diff {recent('old.json')} {recent('new.json', **new)}")
    assert ran.status == 2 and words in ran.out


def test_a_default_that_changed_is_compared_and_named(twinbench):
    ran = twinbench(f"diff {recent('old.json')} {recent('new.json', onednn=True)}")
    assert ran.status == 0 and "tf oneDNN: off against on" in ran.out and "does not record" not in ran.out


@pytest.mark.parametrize(
    ("searched", "status", "words"),
    [
        (("tf:graph", 0.3), 0, "chose tf:xla with onednn=on against tf:graph with onednn=on"),
        (("tf:graph", 0.5), 1, "slower beyond 10% and the noise: tf:graph+tuned"),
        ((), 1, "against tf:xla as it is"),
    ],
)
def test_another_choice_by_the_search_is_compared_and_named(twinbench, searched, status, words):
    ran = twinbench(f"diff {recent('old.json', searched=('tf:xla', 0.3))} {recent('new.json', searched=searched)}")
    assert ran.status == status and words in ran.out


@pytest.mark.parametrize(("variable", "status"), [("OMP_WAIT_POLICY", "passed"), ("XLA_FLAGS", "not_comparable")])
def test_an_older_result_is_compared_on_what_it_recorded_with_a_note(variable, status):
    document = harness.diff(REFERENCE, recent("new.json", variables={variable: "x"}))
    assert document["status"] == status and "The old result does not record" in document["comparisons"][0]["notes"][0]


def test_verdicts_that_agree_share_one_paragraph():
    (result,) = load_results(REFERENCE)
    assert len(verdict_paragraphs(result)) == 2
    stock = result.verdicts["stock"]
    result.verdicts["tuned"] = copy.copy(stock)
    assert list(verdict_paragraphs(result).values()) == [stock.summary]
    assert result._repr_html_().count("times as fast") == 1
