"""A run's reading options hold for later commands, and a run from a release that read its data otherwise goes on."""

import dataclasses
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import harness
from harness import Source
from harness.model.checkpoint import LAST_FILE, load_checkpoint

TRAIN = "train frae --arm torch:eager --window 4 --set validation=0 --out run"
ROWS = np.random.default_rng(0).normal(20, 1, (40, 2)).round(2)


def test_later_commands_read_with_the_runs_options(twinbench):
    np.savetxt("na.csv", np.where(np.arange(40)[:, None] % 9, ROWS, -200), delimiter=",")
    options = "--na -200 --missing interpolate"
    twinbench(f"{TRAIN} --data na.csv {options} --epochs 2 --set codebook_size=4")
    inherited = twinbench("encode run na.csv --json").json
    assert inherited["distortion"] < 2 and "--missing interpolate --na -200" in inherited["notes"][0]
    assert twinbench("encode run na.csv --no-inherit --json").json["distortion"] > 100
    assert re.search(r"missing values.*\n.*run's --na -200", twinbench("encode run na.csv --missing refuse").err)
    Path("na.csv").rename("moved.csv")
    assert twinbench("train --resume run --data moved.csv --epochs 3").status == 0
    assert "--na -200" in harness.port("run", to="torch", data="moved.csv")["verification"]["inputs"]


def test_options_for_a_table_do_not_pass_to_an_array():
    np.save("t.npy", ROWS)
    source, _ = Source("t.npy").after(Source("gone.csv", series_by="unit", na=["-1"]))
    assert source.options() == {"na": ("-1",)}


def lines(template):
    return "".join(template.format(a=a, b=b, row=row, even=row % 2) + "\n" for row, (a, b) in enumerate(ROWS))


@pytest.mark.parametrize(
    ("as_it_was_read", "text", "cure"),
    [
        (lines("{a},{b}"), lines("{a},,{b}").replace(f",,{ROWS[-1, 1]}", f",7,{ROWS[-1, 1]}"), "--columns 0,2"),
        ("a,c\n" + lines("{a},{b}"), "a,b,c\n" + lines("{a},?,{b}").replace("?", "1", 1), "--columns a,c"),
        (",0\n" + lines("{row},{a}"), ",0\n" + lines("{row},{a}"), "--no-header"),
    ],
    ids=["late column", "marker", "header"],
)
def test_an_old_run_names_the_options_that_resume_it(twinbench, monkeypatch, as_it_was_read, text, cure):
    monkeypatch.setattr("harness.training.earlier_reading._OPENING_ROWS", 10)
    Path("t.csv").write_text(as_it_was_read)
    twinbench(f"{TRAIN} --data t.csv --epochs 1 --missing interpolate", *([cure] if cure == "--no-header" else []))
    old = load_checkpoint("run")
    old.with_run(source=old.run.source | {"header": None}).save(Path("run", LAST_FILE))
    Path("t.csv").write_text(text)
    refused = twinbench("train --resume run --epochs 2")
    assert refused.status == 2 and re.search("reads differently.* add (.*) to this", refused.err)[1] == cure
    assert twinbench("train --resume run --epochs 2", *shlex.split(cure)).status == 0


def test_an_old_vocabulary_keeps_its_spelling():
    Path("s.txt").write_text("".join(f"cafe\u0301 w{at}\t{at % 2}\n" for at in range(12)), "utf-8")
    workload = load_checkpoint(Path(__file__).parents[1] / "released/format-1/siamese").workload
    new = workload.examples(workload.defaults, Source("s.txt"))
    assert new.preprocessing.vocabulary[2] == "caf\u00e9"
    old = dataclasses.replace(new.preprocessing, vocabulary=["<padding>", "<unknown>", "cafe"], normalised_text=False)
    assert workload.examples(workload.defaults, Source("s.txt"), old).train.values[0].tolist() == [2, 2]
