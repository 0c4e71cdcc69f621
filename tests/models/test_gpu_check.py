"""`make gpu-check`, run on the CPU."""

from pathlib import Path

from benchmarks import gpu_check
from harness.results.storage import load_results
from tests.frameworks import patched_python
from tests.results.test_report import REFERENCE


def test_gpu_check_does_the_torch_half_with_torch_alone(tmp_path, capsys):
    no_tensorflow = patched_python(tmp_path, "sys.modules['tensorflow'] = None")
    options = ["--device", "cpu", "--python", f"tf={no_tensorflow}", "--out", "out"]
    assert gpu_check.main([*options, "--list"]) == 0
    listed = capsys.readouterr().out
    assert "tf:" not in listed and "frae-reference window=3000: torch:eager, torch:compile, torch:fused" in listed
    part = next(line for line in listed.splitlines() if "parity windows" in line).split()[1]
    assert gpu_check.main([*options, "--part", part]) == 0
    (result,) = load_results(next(Path("out").iterdir()))
    assert result.parity.checked == ["torch:materialised", "torch:per-item", "torch:gather"]


def test_gpu_check_holds_the_reference_size_to_its_targets():
    unmeasured, missed = gpu_check.target_lines(load_results(REFERENCE)[0])
    assert "cudagraph: not measured" in unmeasured and "MISSED, at 18.5" in missed
