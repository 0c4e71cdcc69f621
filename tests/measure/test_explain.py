"""`--explain`: which layer each piece of work is given to, and how the breakdown is shown."""

import itertools
from pathlib import Path

import pytest

from harness.measure.explain import WatchedStep, breakdown_of
from harness.measure.verdict import verdicts
from harness.results.explanation import breakdown_table
from harness.results.records import Breakdown, LayerShare, Result
from harness.results.storage import load_results
from harness.results.text_reports import markdown_report
from harness.workloads.layer_times import LOSS, NO_LAYER, OPTIMISER, Part
from tests.frameworks import backend, inside
from tests.gate import tiny_job
from tests.measure.test_verdict import arm
from tests.results.test_report import Page

FACTORY = """
import torch
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(64, 64)

    def forward(self, x):
        return torch.softmax(self.inner(x), -1)

def make():
    return nn.Sequential(nn.Linear(8, 64), Block(), nn.Tanh()), torch.ones(4, 300, 8)
"""


def test_a_users_model_is_explained_by_its_modules_in_both_frameworks(twinbench):
    Path("own.py").write_text(FACTORY)
    ran = twinbench("compare own.py:make --arms tf:graph,torch:eager --quick --explain --out out")
    (result,) = load_results("out")
    for row in result.arms:
        breakdown = row.breakdown
        layers = {layer.name: layer for layer in breakdown.layers}
        assert [name for name in layers if name not in (NO_LAYER, LOSS)] in (
            ["0", "1", "1.inner", "2"],
            ["0", "1.inner", "1", "2"],
        )
        assert all(layers[name].forward > 0 and layers[name].backward > 0 for name in ("0", "1", "1.inner", "2"))
        others = breakdown.input_wait + breakdown.optimiser + breakdown.unexplained
        assert others + sum(layer.forward + layer.backward for layer in layers.values()) == pytest.approx(1)
        assert min(breakdown.optimiser, breakdown.unexplained) > 0
    page = Page("out/report.html")
    assert all("1.inner" in shown for shown in (ran.out, page.text, page.charts[1], markdown_report([result], None)))


@inside("torch")
def test_torch_gives_work_to_the_layer_that_does_it(framework, tmp_path):
    """The clock stands still, except inside one layer's forward pass and another's backward pass."""
    from models_torch.runtime import layer_watch

    trainer = backend(framework).trainer(tiny_job(tmp_path, "lstm-ae"), "eager")
    now = [0.0]

    def spend(seconds):
        now[0] += seconds

    def slow_on_the_way_back(module, inputs, output):
        output[0].grad_fn.register_hook(lambda *_: spend(5))

    trainer.model.head.register_forward_hook(lambda *_: spend(3))
    trainer.model.decoder.register_forward_hook(slow_on_the_way_back)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layer_watch, "perf_counter", lambda: now[0])
        watch = layer_watch.TrainingWatch(trainer)
        with watch.recording():
            trainer.run(lambda loss: False)
    (step,) = watch.steps
    assert {part: time for part, time in step.items() if time} == {Part("head"): 3, Part("decoder", True): 5}


@inside("tf")
def test_tensorflow_gives_each_op_to_its_layer_even_inside_a_loop(framework, tmp_path):
    from models_tf import compat
    from models_tf.runtime.layer_watch import TrainingWatch

    trainer = backend(framework).trainer(tiny_job(tmp_path, "frae"), "graph")
    watch = TrainingWatch(trainer)
    with watch.recording():
        trainer.run(lambda loss: False)
    graphs = [watch._graph, *compat.called_graphs(watch._graph).values()]
    products = {watch._part_of(op.name) for graph in graphs for op in graph.get_operations() if op.type == "MatMul"}
    names = [f"{half}_{number}" for half in ("encoder", "decoder") for number in range(3)]
    assert products == set(itertools.starmap(Part, itertools.product(names, [False, True]))) <= watch.steps[0].keys()
    assert {watch._part_of(op.name) for op in watch._graph.get_operations() if op.type == "Sqrt"} == {OPTIMISER}


@inside("tf")
def test_ops_that_overlap_share_the_time_and_the_input_pipelines_do_not_count(framework):
    from models_tf.compat import EXECUTOR_EVENT, FUNCTION_EVENT, HostEvent
    from models_tf.runtime.op_timeline import STEP_EVENT, step_times

    def stretch(start, end, run_id, **ops):
        return [HostEvent(EXECUTOR_EVENT, start, end, False, run_id)] + [
            HostEvent(name, *times, True, None) for name, times in ops.items()
        ]

    caller = [HostEvent(STEP_EVENT, 0, 20, False, None), HostEvent(FUNCTION_EVENT, 1, 2, False, 7)]
    threads = [
        caller,
        stretch(2, 10, 7, a=(2, 4), b=(6, 10)),
        stretch(8, 14, 7, back=(12, 14)),
        stretch(0, 20, 8, x=(0, 20)),
    ]
    (times,) = step_times(threads, lambda name: Part(name, name == "back"))
    assert {part.layer: time for part, time in times.items() if time} == {"a": 4, "b": 3, "back": 5}


def test_a_hiccup_is_not_blamed_on_a_layer():
    usual = WatchedStep(10, 1, {Part("a"): 2, Part("a", True): 4, OPTIMISER: 1})
    hiccup = WatchedStep(110, 1, {**usual.parts, Part("a"): 102})
    found = breakdown_of([usual, hiccup, usual])
    assert found.layers == [LayerShare("a", 0.2, 0.4)]
    assert (found.input_wait, found.optimiser, found.unexplained) == pytest.approx((0.1, 0.1, 0.2))


def explained(name, step_s, **seconds):
    layers = [LayerShare(layer, time / step_s, 0) for layer, time in seconds.items()]
    return arm(name, [step_s] * 5, breakdown=Breakdown(layers, 0, 0, 1 - sum(seconds.values()) / step_s, step_s))


def test_the_verdict_names_the_layers_that_make_the_difference_and_not_the_slowest():
    arms = [explained("tf:graph", 10, big=8, a=1, b=1), explained("torch:eager", 20, big=9, a=2, b=9)]
    assert "Most of the 10.0 s that torch:eager loses to tf:graph in each step goes to b (+8.00 s)." in (
        verdicts(arms)["stock"].summary
    )


def test_a_large_model_gets_a_table_that_still_adds_up():
    row = explained("torch:eager", 6, **{f"layer{number}": number / 1000 for number in range(100)})
    table = breakdown_table(Result({}, {}, {}, [row], ""))
    *parts, total = [float(cells[-1].replace(",", "")) for cells in table.rows]
    assert len(parts) == 25 and sum(parts) == total == 6000 and table.rows[20][0] == "layer99"


@pytest.mark.parametrize(
    ("options", "words"),
    [("windows", "no layers"), ("--arms tf:xla", "needs tf:graph"), ("--device cuda", "--profile")],
)
def test_what_cannot_be_explained_is_refused(twinbench, options, words):
    ran = twinbench(f"compare --explain {options}")
    assert ran.status == 2 and words in ran.err
