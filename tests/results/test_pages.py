"""Every result shows as a table in a notebook and in a terminal, and a user's text stays text in both."""

import json
import pickle
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import harness
from harness.results.storage import load_results
from harness.results.views.codec import decode_page, encode_page
from harness.results.views.compare import comparison_page
from harness.results.views.data import data_page, describe_data, store_page
from harness.results.views.diff import diff_page
from harness.results.views.doctor import doctor_page
from harness.results.views.info import info_page
from harness.results.views.report import report_page
from harness.results.views.sweep import sweep_page
from harness.results.views.train import training_page

SWEEP = Path(__file__).parents[1] / "fixtures/sweep-1"
REFERENCE = next(SWEEP.glob("frae-reference-*")) / "result.json"
MARKUP = "<script>[bold]a[/]</td>&amp;"
TEXT = f"{MARKUP}\x1b[2J"
CODEC = {
    "codebook_size": 16,
    "vectors_used": 15,
    "bits_per_frame": {"fixed": 4, "entropy": 3.5},
    "distortion": 0.25,
    "snr_db": None,
}
TRAINED_CODEC = CODEC | {
    "after_epoch": 1,
    "loss_unquantised": 0.125,
    "baselines": {"k-means": CODEC | {"distortion": 0.2}, "linear prediction": CODEC},
    "beats_baselines": False,
    "measured_on": {"held_out": True, "whole": True, "recordings": 2, "frames": 90},
}


class Html(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = []
        self.text = ""
        self.rows = []
        self.in_cell = False
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
            self.in_cell = True

    def handle_endtag(self, tag):
        self.in_cell = False

    def handle_data(self, data):
        self.text += data
        if self.in_cell:
            self.rows[-1][-1] += data


def result_file():
    document = json.loads(REFERENCE.read_text())
    document["workload"]["factory"] = TEXT
    document["arms"][-1] |= {"id": TEXT, "status": "failed", "reason": TEXT}
    Path("result.json").write_text(json.dumps(document))
    return "result.json"


def store():
    Path("rows.csv").write_text(f'"{TEXT}",b\n1,5\n3,\n2,5\n')
    return harness.read_data(harness.Source("rows.csv", separator=",", header=True))


def training(**changes):
    return {
        "status": "finished",
        "arm": "torch:eager",
        "device": "cpu",
        "workload": {"name": "frae"},
        "data": {"source": [TEXT], "notes": [TEXT]},
        "parameters": 10,
        "epochs": 2,
        "losses": [0.5],
        "best_epoch": 2,
        "best_loss": 0.5,
        "trivial_loss": None,
        "codec": TRAINED_CODEC,
        "chosen": {"stride": 1},
        "warnings": [TEXT],
        "continue_with": TEXT,
        "history": [{"epoch": epoch, "loss": 1 / epoch, "validation_loss": None, "seconds": 2.0} for epoch in (1, 2)],
        "files": {"checkpoint": TEXT, "picture": None},
        **changes,
    }


def sizes():
    size = {"folder": TEXT, "codec": TRAINED_CODEC, "warnings": [TEXT]}
    return training(rate_distortion={"sizes": [size | {"folder": "16"}, size], "file": TEXT, "picture": None})


def coded():
    bits = CODEC["bits_per_frame"] | {"cross_entropy": 3.6}
    files = {"file": TEXT, "compressed_file": TEXT, "compressed_bytes": 585, "bits_per_frame": bits}
    texts = {name: [TEXT] for name in ("notes", "warnings", "columns")}
    return CODEC | files | texts | {"framework": "tf", "series": 1, "frames": 1200}


def diagnosis():
    step = dict.fromkeys(["input_s", "forward_s", "backward_s", "update_s", "start_s"], 0.001) | {"method": TEXT}
    subject = {"factory": TEXT, "framework": "tf", "type": "model", "notes": [TEXT], "unfinished": [], "step": step}
    finding = dict.fromkeys(["evidence", "place", "cure", "code"], TEXT) | {"effect": "wrong", "cost_s": None}
    trial = {"timed": TEXT, "before_s": 0.041, "after_s": 0.018}
    checked = ["retracing", "no-gradient", "step-time"]
    return {
        "subjects": [subject | {"checked": checked, "skipped": {"unrolled-loop": TEXT}}],
        "findings": [finding | {"check": "no-gradient", "trial": trial}],
    }


def info():
    arm = {"name": "tf:graph", "role": "stock", "default": True, "summary": "in a graph", "reason": TEXT}
    environment = json.loads(REFERENCE.read_text())["environment"]
    return {"environment": environment, "workloads": {"frae": {"summary": "an autoencoder", "arms": [arm]}}}


def sweep():
    cases = [
        {"label": "frae", "status": "ok", "kept": True, "reason": None, "summary": "tf:xla is faster."},
        {"label": TEXT, "status": "failed", "kept": False, "reason": TEXT, "summary": None},
    ]
    return {"folder": TEXT, "passed": False, "cases": cases}


# Each page, with the first cells of a row that it must have.
PAGES = {
    "compare": (lambda: comparison_page(load_results(result_file())[0]), ["tf:xla", "tuned", "ok"]),
    "train": (lambda: training_page(training()), ["2", "0.5000", "-", "2.00 s"]),
    "train, no epoch": (lambda: training_page(training(losses=[], codec=None)), ["file", "path"]),
    "train, a codec": (lambda: training_page(training()), ["distortion", "0.2500", "0.2000", "0.2500"]),
    "train, sizes": (lambda: training_page(sizes()), ["16", "4", "3.50", "0.2500", "0.2000"]),
    "encode": (lambda: encode_page(coded()), ["bits per frame, on disk", "3.90"]),
    "decode": (lambda: decode_page(coded()), ["tf", "1", "1,200"]),
    "doctor": (lambda: doctor_page(diagnosis()), ["no-gradient", "FOUND"]),
    "info": (lambda: info_page(info()), ["frae", "tf:graph (unavailable)"]),
    "info, detailed": (lambda: info_page(info(), detailed=True), ["tf:graph", "stock", "unavailable"]),
    "data": (lambda: data_page(describe_data(store(), window=2)), ["b", "1"]),
    "store": (lambda: store_page(store()), ["b", "5", "5", "5", "1", "constant"]),
    "report": (lambda: report_page(harness.report(result_file())), ["comparison", "recommendation"]),
    "diff": (lambda: diff_page(harness.diff(result_file(), result_file())), ["tf:xla", "unchanged"]),
    "sweep": (lambda: sweep_page(sweep()), ["frae", "ok, from an earlier run", "tf:xla is faster."]),
}


@pytest.mark.parametrize("name", PAGES)
def test_a_page_has_a_table_and_keeps_a_users_text_as_text(name, capsys):
    make_page, cells = PAGES[name]
    page = make_page()
    html = Html(page.html())
    assert cells in [row[: len(cells)] for row in html.rows]
    assert MARKUP in html.text and "script" not in html.tags and "\x1b" not in html.text
    page.print()
    printed = capsys.readouterr().out
    assert re.search(" +".join(map(re.escape, cells)), printed)
    assert MARKUP in printed and "\x1b" not in printed


def test_a_result_shows_itself_in_a_notebook():
    (result,) = load_results(REFERENCE)
    assert [row[0] for row in Html(result._repr_html_()).rows] == ["arm", *(arm.id for arm in result.arms)]


def test_report_and_diff_return_dicts_that_show_themselves_in_a_notebook():
    for document in (harness.report(REFERENCE), harness.diff(REFERENCE, REFERENCE)):
        assert isinstance(document, dict) and json.loads(json.dumps(document)) == document
        assert len(Html(document._repr_html_()).rows) > 1
        assert pickle.loads(pickle.dumps(document))._repr_html_() == document._repr_html_()


def test_the_doctors_table_has_every_check():
    rows = Html(doctor_page(diagnosis()).html()).rows
    assert rows[1] == ["input", "1.00 ms", "25%"]
    assert "41.0 ms to 18.0 ms" in doctor_page(diagnosis()).html()
    assert rows[7:] == [["retracing", "passed"], ["no-gradient", "FOUND"], ["unrolled-loop", "not checked"]]


def test_a_notebook_is_told_that_training_diverged():
    report = training(status="diverged")
    assert "NaN or infinite in epoch 3" in training_page(report).html()
    assert "NaN" not in training_page(report, with_failure=False).html()


def test_a_store_warns_of_missing_values_only_while_it_has_them():
    np.save("rows.npy", [[1.0], [np.nan], [3.0]])
    for policy, warns in ((None, True), ("interpolate", False)):
        html = store_page(harness.read_data(harness.Source("rows.npy", missing=policy))).html()
        assert ("1 values are missing" in html) == warns


@pytest.mark.parametrize("columns", [60, 80, 120])
def test_a_terminal_of_any_width_shows_every_word_of_a_report(capsys, monkeypatch, columns):
    comparisons = [
        {"title": "frae: window 3,000, batch 256, on cpu with 2 thread(s)", "recommendation": "Use it. " * 20}
    ]
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", str(columns))
    report_page({"comparisons": comparisons, "warning": None}, with_files=False).print()
    printed = re.sub(r"\x1b\[[0-9;]*m", "", capsys.readouterr().out)
    assert max(map(len, printed.splitlines())) <= columns
    assert comparisons[0]["title"] in printed and printed.count("Use") == printed.count("it.") == 20
