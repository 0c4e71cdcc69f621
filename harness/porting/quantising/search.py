"""Inside a worker: quantising one file, finding the layers that lose most, and the fewest that must be spared."""

import bisect
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.data.scaling import Scaling
from harness.errors import TwinbenchError
from harness.porting.quantising.errors import Reference, VaryingAxes
from harness.porting.quantising.request import Quantising
from harness.porting.runtimes import open_tflite
from harness.results.port_report import OutputError, Scale
from harness.workers.task import Context, Task
from harness.workloads.signatures import Signature, Tensors

_MOST_CALIBRATION_CALLS = 8000
# Each layer is tried alone on the first batches that hold this many examples or values.
_RANKING_EXAMPLES, _RANKING_VALUES = 64, 1_000_000
_MOST_RETRIED = 32


@dataclass(frozen=True)
class Outcome:
    output_errors: dict[str, OutputError]
    layer_errors: dict[str, float]
    """By layer, the worst first: the error if it alone is quantised."""
    spared: list[str]
    float_layers: dict[str, str]
    scales: dict[str, Scale]
    before: list[Tensors]
    """The float32 file's outputs for the held-out batches."""
    after: list[Tensors]


@dataclass(frozen=True)
class QuantiseFile(Task[Outcome]):
    """Replace a verified float32 file with its quantised form. That file stands in for the source, as it is faster."""

    path: Path
    signature: Signature
    request: Quantising
    calibration: list[Tensors]
    held_out: list[Tensors]
    batch_size: int
    varying: VaryingAxes
    scaling: Mapping[str, Scaling]

    def run(self, context: Context) -> Outcome:
        from harness.tflite import flatbuffer
        from harness.tflite.quantising.quantiser import Quantiser

        original = self.path.read_bytes()
        float_file = open_tflite(original)
        calls = (inputs for batch in self.calibration for inputs, _ in self.signature.calls(float_file, batch))
        first_calls = itertools.islice(calls, _MOST_CALIBRATION_CALLS)
        quantiser = Quantiser(flatbuffer.read(original), self.request.mode, first_calls, self.signature.states)
        layers = quantiser.layers()

        def sparing(spared: Collection[str]) -> bytes:
            return flatbuffer.write(quantiser.quantised(spared))

        spared = self.request.spared(layers)
        layer_errors, before = {}, self._answers(original, self.held_out)
        reference = Reference(before, self.varying, self.scaling)
        if self.held_out:
            candidates = [layer for layer in quantiser.computing_layers() if layer not in spared]
            layer_errors = self._errors_alone(before, candidates, lambda layer: sparing(set(layers) - {layer}))
        if limit := self.request.max_error:

            def is_enough(more: Sequence[str]) -> bool:
                return reference.worst_error(self._answers(sparing([*spared, *more]), self.held_out)) <= limit

            spared = [*spared, *_fewest(list(layer_errors), is_enough, limit)]
        model = quantiser.quantised(spared)
        content = flatbuffer.write(model)
        after = self._answers(content, self.held_out)
        self.path.write_bytes(content)
        return Outcome(
            output_errors=reference.output_errors(after) if after else {},
            layer_errors={layer: error for layer, error in layer_errors.items() if layer not in spared},
            spared=spared,
            float_layers=quantiser.float_layers(model),
            scales=open_tflite(content).scales,
            before=before,
            after=after,
        )

    def _answers(self, content: bytes, batches: Sequence[Tensors]) -> list[Tensors]:
        file = open_tflite(content)
        answers = [self.signature.run(file, batch) for batch in batches]
        return [{name: each[name] for name in self.signature.outputs if name in each} for each in answers]

    def _errors_alone(
        self, before: Sequence[Tensors], layers: Sequence[str], alone: Callable[[str], bytes]
    ) -> dict[str, float]:
        values = sum(x.size for x in self.held_out[0].values())
        batches = self.held_out[: max(1, min(_RANKING_EXAMPLES // self.batch_size, _RANKING_VALUES // values))]
        reference = Reference(before[: len(batches)], self.varying, self.scaling)
        errors = {layer: reference.typical_error(self._answers(alone(layer), batches)) for layer in layers}
        return dict(sorted(errors.items(), key=lambda item: -item[1]))


def _fewest(ranked: Sequence[str], is_enough: Callable[[Sequence[str]], bool], limit: float) -> list[str]:
    """Return the shortest start of the ranking that is enough to spare, less each layer that it can do without."""
    if is_enough([]):
        return []
    count = bisect.bisect_left(range(len(ranked)), True, lo=1, key=lambda count: is_enough(ranked[:count]))
    spared = list(ranked[:count])
    for layer in spared[::-1][1:_MOST_RETRIED]:
        if is_enough(others := [each for each in spared if each != layer]):
            spared = others
    if len(spared) >= len(ranked):
        raise TwinbenchError(
            f"No layer can be quantised in this mode within an error of {limit:.2%}, so no file was written. "
            "Raise --max-error, or choose a gentler --quantize, such as int16x8 or float16."
        )
    return spared
