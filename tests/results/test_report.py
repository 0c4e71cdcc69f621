"""Stored results: loading them, and what `report` and `diff` make of them."""

import base64
import csv
import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest

import harness
from harness.model.checkpoint import load_checkpoint
from harness.results.comparability import scaling_series
from harness.results.recommendation import break_even, recommendation, total_s
from harness.results.statuses import ArmStatus, Role, VerdictStatus
from harness.results.storage import load_results
from harness.results.text_reports import csv_report, markdown_report
from tests.documents import assert_within

FIXTURES = Path(__file__).parents[1] / "fixtures"
STORED = FIXTURES / "result-1.json"
REFERENCE = next(FIXTURES.glob("sweep-1/frae-reference-*")) / "result.json"


def variant(name, change=lambda document: None, source=REFERENCE):
    """Write a copy of a stored result that `change` has edited, and return its name."""
    document = json.loads(source.read_text())
    change(document)
    Path(name).write_text(json.dumps(document))
    return name


def scaled(factor, arm_id="tf:xla", spread=1.03):
    """Return a change that multiplies one arm's step time by `factor`, and gives all intervals the same spread."""

    def change(document):
        for arm in document["arms"]:
            step = arm["step_s"]["median"] * (factor if arm["id"] == arm_id else 1)
            arm["step_s"] = {"median": step, "low": step / spread, "high": step * spread}

    return change


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = []
        self.text = ""
        self.feed(Path(path).read_text())
        self.charts = [
            base64.b64decode(named["src"].partition(",")[2]).decode() for tag, named in self.tags if tag == "img"
        ]

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_a_format_1_result_and_checkpoint_open_whole(twinbench):
    stored, (result,) = json.loads(STORED.read_text()), load_results(STORED)

    assert_within(stored, result.to_dict())
    assert twinbench(f"report {STORED} --out out").status == 0 and "--set window=200" in Page("out/report.html").text
    checkpoint = load_checkpoint(FIXTURES / "checkpoint-1.safetensors")
    assert (checkpoint.workload.name, checkpoint.epochs, checkpoint.settings.hidden) == ("frae", 2, (3,))
    shutil.copyfile(FIXTURES / "checkpoint-1.safetensors", "start.safetensors")
    resumed = twinbench(f"train --resume {Path.cwd()}/start.safetensors --epochs 3 --out {Path.cwd()}/run --json").json
    assert resumed["losses"][0] < checkpoint.run.history[-1].loss


def test_the_report_is_one_offline_page_with_everything_in_it(twinbench):
    ran = twinbench(f"report {REFERENCE} --steps 5000 --out out")
    page, (result,) = Page("out/report.html"), load_results(REFERENCE)
    assert ran.status == 0 and "For 5,000 steps, use TensorFlow (tf:xla)" in ran.out
    for text in (
        recommendation(result, 5000),
        result.command,
        result.environment["cpu"],
        "gradients",
        "cpp_wrapper",
        "GFLOP/s",
    ):
        assert text in page.text
    assert len(page.charts) == 4 and "break-even" in page.charts[2]
    assert all(
        value.startswith(("data:", "#"))
        for _, named in page.tags
        for key, value in named.items()
        if key in ("src", "href")
    )
    rows = list(csv.DictReader(Path("out/report.csv").read_text().splitlines()))
    assert [float(row["step_s_median"]) for row in rows] == [arm.step_s.median for arm in result.arms]
    assert twinbench(f"report {REFERENCE} --out out").status == 2


def test_the_recommendation_follows_the_length_of_the_job_and_never_names_the_ceiling():
    (result,) = load_results(REFERENCE)
    steps, early = break_even(result)
    best = next(arm for arm in result.arms if arm.id == result.verdicts["tuned"].faster)
    assert total_s(best, steps) <= total_s(early, steps) and total_s(best, steps - 1) > total_s(early, steps - 1)
    short, long = recommendation(result, 1), recommendation(result, 10**6)
    assert re.search(r"\((.*?)\)", short)[1] != best.id and f"use TensorFlow ({best.id})" in long
    assert "fused" not in short + long + recommendation(result)


def test_no_break_even_is_worked_out_from_noise():
    (result,) = load_results(next(REFERENCE.parents[1].glob("lstm-ae-*")))
    assert "torch:eager is as fast within the noise" in recommendation(result) and break_even(result) is None


def test_users_text_stays_text(twinbench):
    hostile = "=<script>|[a](b)$x^$\x1b[2J"

    def change(document):
        document["data"]["source"], document["environment"]["cpu"] = [hostile], hostile
        document["arms"][-1] |= {"id": hostile, "reason": hostile}

    assert twinbench(f"report {variant('hostile.json', change)} --out out").status == 0
    page, markdown = Page("out/report.html"), Path("out/report.md").read_text()
    assert hostile[:-4] in page.text and "script" not in dict(page.tags) and "\x1b" not in page.text + markdown
    assert "&lt;script&gt;\\|\\[a\\]" in markdown and "<script>" not in markdown
    assert list(csv.DictReader(Path("out/report.csv").read_text().splitlines()))[-1]["arm"].startswith("'=")


def test_scaling_is_drawn_only_within_one_kind_of_machine(twinbench):
    def shorter(document):
        document["workload"]["window"] = 300

    def shorter_elsewhere(document):
        shorter(document)
        document["environment"]["cpu"] = "Other"

    twinbench(f"report {REFERENCE} {variant('same.json', shorter)} --out same")
    twinbench(f"report {REFERENCE} {variant('other.json', shorter_elsewhere)} --out other")
    same, other = Page("same/report.html").text, Page("other/report.html").text
    assert "step time by sequence length" in same and "kinds of machine" not in same
    assert "by sequence length" not in other and "2 kinds of machine" in other


@pytest.mark.parametrize(
    ("change", "options", "status", "verdict"),
    [
        (scaled(1), "", 0, "unchanged"),
        (scaled(1.08), "", 0, "unchanged"),
        (scaled(1.2), "", 1, "slower"),
        (scaled(1.2), "--threshold 25%", 0, "unchanged"),
        (scaled(1.2, spread=1.3), "", 0, "within_noise"),
        (scaled(0.5), "", 0, "faster"),
        (lambda document: document["arms"][1].update(status="failed", reason="It crashed."), "", 1, "broken"),
    ],
)
def test_diff_fails_beyond_the_threshold_and_the_noise(twinbench, change, options, status, verdict):
    line = f"diff {variant('old.json', scaled(1))} {variant('new.json', change)} {options}"
    ran = twinbench(f"{line} --json")
    assert (ran.status, ran.json["comparisons"][0]["arms"][1]["status"]) == (status, verdict)
    assert verdict.replace("_", " ") in twinbench(line).out


@pytest.mark.parametrize(
    ("part", "changes", "words"),
    [("environment", {"cpu": "Other"}, "The machines differ"), ("workload", {"hidden": [9]}, "The workloads differ")],
)
def test_diff_forms_no_ratio_across_machines_or_workloads(twinbench, part, changes, words):
    line = f"diff {REFERENCE} {variant('new.json', lambda document: document[part].update(changes))}"
    ran = twinbench(line)
    assert ran.status == 2 and words in ran.out
    assert not any(arm["ratio"] for arm in twinbench(f"{line} --json").json["comparisons"][0]["arms"])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda document: document.update(format=2), "newer format 2"),
        (lambda document: document.update(kind="train"), "not a comparison"),
        (lambda document: document.pop("arms"), "damaged"),
        (lambda document: document["arms"][0].update(step_s=None), "times of tf:graph are missing"),
        (lambda document: document["arms"][0]["step_s"].update(median="fast"), "median has the wrong type"),
        (lambda document: document["arms"][0]["step_s"].update(low=-1), "not above zero"),
        (lambda document: document["environment"].pop("cpu"), "environment.cpu"),
        (lambda document: document["arms"][0].update(status="fine"), "no twinbench result: status is none of ok,"),
        (lambda document: document["arms"][0].update(role="best"), "no twinbench result: role is none of stock,"),
        (lambda document: document["verdicts"]["tuned"].update(status="won"), "no twinbench result: status is none"),
    ],
)
def test_a_damaged_or_newer_result_gets_a_clear_error(twinbench, change, words):
    for line in (f"diff {REFERENCE} {variant('bad.json', change)}", "report bad.json"):
        ran = twinbench(line)
        assert (ran.status, ran.out) == (2, "") and words in ran.err


def test_a_sweep_with_an_unknown_status_is_damaged():
    variant("sweep.json", lambda sweep: sweep["cases"][0].update(status="fine"), REFERENCE.parents[1] / "sweep.json")
    with pytest.raises(harness.InputError, match=r"damaged.*status is none of ok, failed, missing"):
        load_results("sweep.json")


def test_statuses_load_as_enums_and_are_written_as_their_strings():
    (result,) = load_results(REFERENCE)
    arm = result.arms[0]
    assert arm.status is ArmStatus.OK and arm.role is Role.STOCK
    assert result.verdicts["tuned"].status is VerdictStatus.FASTER
    assert '"role": "stock"' in json.dumps(result.to_dict()) and f"{arm.status}" == "ok"


def test_a_sample_that_does_not_say_so_was_not_forked():
    def change(document):
        for sample in document["arms"][0]["samples"]:
            sample.pop("forked", None)
        document["arms"][0]["samples"][1]["forked"] = True

    (result,) = load_results(variant("forked.json", change))
    assert [sample.forked for sample in result.arms[0].samples[:3]] == [False, True, False]


def test_the_window_is_no_part_of_the_work_of_a_users_model(twinbench):
    def users_model(**window):
        def change(document):
            document["workload"] = {"name": "model", "factory": "model.py:make", "batch_size": 4, **window}

        return change

    names = [variant("a.json", users_model(window=1)), variant("b.json", users_model(window=2))]
    names.append(variant("c.json", users_model()))
    assert [harness.diff("a.json", name)["status"] for name in names] == ["passed"] * 3
    assert not scaling_series([load_results(name)[0] for name in names])
    assert twinbench("report", *names).status == 0


def field_paths(value, path=()):
    """Yield the keys that lead to each field of a JSON value. A list's first item stands for all of them."""
    keys = []
    if isinstance(value, dict):
        keys = list(value)
    elif isinstance(value, list) and value:
        keys = [0]
    for key in keys:
        yield (*path, key)
        yield from field_paths(value[key], (*path, key))


def replaced(path, value):
    """Return a change that gives the field at `path` this value, or removes it if the value is "gone"."""

    def change(document):
        for key in path[:-1]:
            document = document[key]
        if value == "gone":
            del document[path[-1]]
        else:
            document[path[-1]] = value

    return change


def test_no_missing_or_mistyped_field_gives_a_traceback():
    outcomes = set()
    for path in field_paths(json.loads(REFERENCE.read_text())):
        for value in ("gone", None, [1]):
            try:
                results = load_results(variant("bad.json", replaced(path, value)))
                assert markdown_report(results, 9) and csv_report(results, 9) and results[0]._repr_html_()
                assert harness.diff(REFERENCE, "bad.json")._repr_html_()
                outcomes.add("opened")
            except harness.InputError:
                outcomes.add("refused")
    assert outcomes == {"opened", "refused"}
