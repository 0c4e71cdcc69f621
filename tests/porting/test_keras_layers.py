"""Every Keras layer and many ops. The port's own verification judges each output."""

import re
from pathlib import Path

import pytest

import harness
from tests.frameworks import inside

FOLDER = Path(__file__).parent
DOC = FOLDER.parents[1] / "docs/keras.md"
FAMILIES = ("core", "convolutions", "poolings", "reshaping", "norms_and_noise", "recurrent", "masks", "attention")


@inside("tf")
def test_each_layer_class_has_a_case_or_is_published_with_its_reason(framework):
    import keras

    from tests.porting.keras_layer_models import covered_classes

    section = DOC.read_text().partition("## Layers that do not port")[2].partition("\n## ")[0]
    rows = [row.split("|")[1:3] for row in section.splitlines() if row.startswith("| `")]
    assert all(reason.strip() for _, reason in rows)
    published = {getattr(keras.layers, name) for names, _ in rows for name in re.findall(r"`(\w+)`", names)}
    classes = {each for each in vars(keras.layers).values() if isinstance(each, type) and issubclass(each, keras.Layer)}
    covered = covered_classes() | {keras.layers.Layer, keras.layers.Wrapper}
    assert sorted(each.__name__ for each in classes - covered - published) == []
    assert not covered & published


@pytest.mark.parametrize("family", [*FAMILIES, "preprocessing"])
def test_each_layer_ports_in_its_common_settings(family):
    report = harness.port(f"{FOLDER}/keras_layer_models.py:{family}_model", to="tflite,onnx,torch", out="out")
    assert report["passed"], [file["problem"] for file in report["files"]]
    assert "batch" in report["axes"] and not any("leaves them out" in note for note in report["notes"])
    # A guard may keep out what is not finite or huge, but no size and no ordinary value.
    assert all(re.search(r"nan|inf|e\+09", guard["condition"]) for guard in report["guards"])
