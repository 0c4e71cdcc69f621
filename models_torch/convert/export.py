"""Writing a twin as a state dict, and as ONNX through torch's own exporter."""

import importlib.util
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch._higher_order_ops.scan import scan

from harness.errors import Unavailable
from harness.model.checkpoint import Checkpoint
from harness.porting.targets import INPUTS, OUTPUTS, Target
from models_torch import layer_map
from models_torch.convert.ported_model import PortedModel
from models_torch.twins.frae_model import Frae

# torch.export would fix an axis whose example has 0 or 1 entries.
_EXAMPLE_BATCH, _EXAMPLE_LENGTH = 3, 5


class TorchExporter:
    def __init__(self, model: Checkpoint) -> None:
        self.ported = PortedModel(model.workload, model.settings).eval().requires_grad_(False)
        self.spec = model.workload.input_spec(model.settings)
        layer_map.write(layer_map.slots(self.ported.model), model.state.weights)
        if scaling := model.preprocessing.scaling:
            self.ported.mean, self.ported.scale = torch.tensor(scaling.mean), torch.tensor(scaling.scale)

    def write(self, target: Target, path: Path) -> None:
        if target.format == "torch":
            torch.save(dict(self.ported.state_dict()), path)
            return
        part, batch = target.part, torch.export.Dim("batch")
        if part == "model":
            x = np.ones((_EXAMPLE_BATCH, self.spec.length or _EXAMPLE_LENGTH, self.spec.channels), self.spec.dtype)
            axes = {0: batch} if self.spec.length else {0: batch, 1: torch.export.Dim("time")}
            self._to_onnx(self._whole, [torch.from_numpy(x)], [axes], INPUTS[part], OUTPUTS[part], path)
            return
        first = (
            torch.zeros(_EXAMPLE_BATCH, dtype=torch.int32)
            if part == "decoder"
            else torch.zeros(_EXAMPLE_BATCH, self.spec.channels)
        )
        examples = [first, self.ported.model.initial_state(_EXAMPLE_BATCH)]
        self._to_onnx(
            lambda *inputs: self._step(part, *inputs), examples, [{0: batch}] * 2, INPUTS[part], OUTPUTS[part], path
        )

    def write_quantised(self, target: Target, path: Path, quantisation: str, calibration: np.ndarray) -> None:
        raise Unavailable("Only TFLite files are quantised, and TensorFlow writes those.")

    def write_tapped(self, target: Target, path: Path, x: np.ndarray) -> list[str]:
        def traced(x: Tensor) -> list[tuple[str, Tensor]]:
            with layer_map.recorded_inputs(self.ported.model) as calls:
                output = self.ported(x)
            return [*calls, ("output", output)]

        layers = [layer for layer, _ in traced(torch.from_numpy(x))]
        names = [f"tap_{number}" for number in range(len(layers))]
        self._to_onnx(
            lambda x: [inputs.float().clone() for _, inputs in traced(x)],
            [torch.from_numpy(x)],
            [{}],
            ["x"],
            names,
            path,
        )
        return layers

    def _whole(self, x: Tensor) -> Tensor:
        model = self.ported.model
        if not isinstance(model, Frae):
            return self.ported(x)

        # The exporter would unroll a Python loop; this one becomes ONNX's Scan. Its results may not alias.
        def step(state: Tensor, frame: Tensor) -> tuple[Tensor, Tensor]:
            result = model.step(frame, state)
            return result["state"].clone(), result["output"].clone()

        frames = self.ported.standardised(x).transpose(0, 1)
        return self.ported.restored(scan(step, model.initial_state(x.shape[0]), frames)[1].transpose(0, 1))

    def _step(self, part: str, first: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        model = self.ported.model
        if part == "decoder":
            result = model.decode_step(model.quantiser.codebook[first.long()], state)
        else:
            result = model.step(self.ported.standardised(first), state)
        return result["indices"].int() if part == "encoder" else self.ported.restored(result["output"]), result["state"]

    def _to_onnx(
        self,
        function: Callable[..., Any],
        examples: list[Tensor],
        axes: list[dict[int, Any]],
        inputs: Sequence[str],
        outputs: Sequence[str],
        path: Path,
    ) -> None:
        if not importlib.util.find_spec("onnxscript"):
            raise Unavailable(
                "torch's exporter needs onnxscript. Run 'pip install onnxscript', or pass --onnx-exporter tf."
            )
        program = torch.onnx.export(
            _Calling(self.ported, function).eval(),
            tuple(examples),
            input_names=inputs,
            output_names=outputs,
            dynamic_shapes=(tuple(axes),),
            dynamo=True,
            verbose=False,
        )
        assert program is not None
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # stack traces, with this machine's paths
        program.save(path, external_data=False)


class _Calling(nn.Module):
    """The exporter takes a module, and finds the weights among its attributes."""

    def __init__(self, owner: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.owner, self.function = owner, function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)
