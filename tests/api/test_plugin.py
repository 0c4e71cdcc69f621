"""The example of a workload in another package, found through its entry point."""

import tomllib
from pathlib import Path

import pytest

from harness.workloads import registry

EXAMPLE = Path(__file__).parents[2] / "examples/workload_plugin"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Return a function that leaves what `pip install` would for these entry points."""
    monkeypatch.setattr(registry, "_plugin_roots", {})
    monkeypatch.syspath_prepend(EXAMPLE)

    def install(entry_points):
        record = tmp_path / "site/plugin-1.0.dist-info"
        record.mkdir(parents=True)
        (record / "METADATA").write_text("Name: plugin\nVersion: 1.0\n")
        for group, entries in entry_points.items():
            lines = [f"[{group}]", *(f"{name} = {value}" for name, value in entries.items())]
            (record / "entry_points.txt").write_text("\n".join(lines))
        monkeypatch.syspath_prepend(record.parent)
        monkeypatch.setenv("PYTHONPATH", str(record.parent), prepend=":")  # workers read entry points too

    return install


def test_the_example_is_compared_trained_and_ported(twinbench, install):
    install(tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"])
    sizes = "--window 4 --batch-size 8 --set sequences=40 --set latent=2"
    result = twinbench(f"compare dense-ae {sizes} --arms tf:graph,torch:eager --quick --json").json
    assert result["parity"]["passed"] and [arm["parameters"] for arm in result["arms"]] == [42, 42]
    assert twinbench(f"train dense-ae {sizes} --epochs 1 --out run").status == 0
    assert twinbench("port run --to keras,tflite,torch --out ported --json").json["passed"]
    assert twinbench("port ported/model.keras --to torch --json").json["workload"] == "dense-ae"
    assert "Did you mean 'dense-ae'" in twinbench("compare dense_ae").err


@pytest.mark.parametrize(
    ("value", "words"),
    [("no_such_package:WORKLOAD", "cannot be loaded"), ("dense_ae.description:WORKLOAD", "whose name is 'other'")],
)
def test_a_broken_plug_in_is_named_and_harms_no_other_workload(twinbench, install, value, words):
    install({registry.ENTRY_POINT_GROUP: {"other": value, "frae": "no_such_package:WORKLOAD"}})
    ran = twinbench("compare other")
    assert ran.status == 2 and words in ran.err and value in ran.err
    assert registry.find_workload("frae").summary == "feedback recurrent autoencoder"
