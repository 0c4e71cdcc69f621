"""What takes the place of some torch functions while a model is captured.

torch.export would fix a recurrent layer's length, take attention apart, and forget dropout rates in inference mode.
One opaque op stands in for those. Others are rewritten with ops that Keras has.
"""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as trees

DROPOUTS = {
    F.dropout: "dropout",
    F.dropout1d: "feature_dropout",
    F.dropout2d: "feature_dropout",
    F.dropout3d: "feature_dropout",
    F.alpha_dropout: "alpha_dropout",
}
_RECURRENT = {torch.lstm: "lstm", torch.gru: "gru", torch.rnn_tanh: "tanh", torch.rnn_relu: "relu"}
_TRANSPOSED = {F.conv_transpose1d: F.conv1d, F.conv_transpose2d: F.conv2d, F.conv_transpose3d: F.conv3d}

torch.library.define("twinbench::stand_in", "(Tensor[] tensors, str call, SymInt[] sizes, int[] ranks) -> Tensor[]")


@torch.library.register_fake("twinbench::stand_in")
def _results(tensors: list[Tensor], call: str, sizes: list[int], ranks: list[int]) -> list[Tensor]:
    remaining = iter(sizes)
    return [tensors[0].new_empty([next(remaining) for _ in range(rank)]) for rank in ranks]


def stand_in(op: str, shapes: Sequence[Sequence[int]], **arguments: Any) -> list[Tensor]:
    """A node of the neutral graph with these arguments, whose outputs have these shapes."""
    tensors: list[Tensor] = []

    def numbered(tensor: Tensor) -> dict[str, int]:
        tensors.append(tensor)
        return {"tensor": len(tensors) - 1}

    call = json.dumps([op, trees.tree_map_only(Tensor, numbered, arguments)])
    sizes = [size for shape in shapes for size in shape]
    return list(torch.ops.twinbench.stand_in(tensors, call, sizes, [len(shape) for shape in shapes]))


class CallLog(TorchFunctionMode):
    """The functions that a real run calls, and the rates at which it drops."""

    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []
        self.rates: list[float] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.names.append(getattr(func, "__name__", ""))
        if func in DROPOUTS:
            self.rates.append(kwargs["p"] * kwargs["training"])
        elif func is F.scaled_dot_product_attention:
            self.rates.append(args[4] if len(args) > 4 else kwargs.get("dropout_p", 0.0))
        return func(*args, **kwargs)


class StandIns(TorchFunctionMode):
    """`rates` are those of a `CallLog` in training mode, if that made the same calls."""

    def __init__(self, rates: Sequence[float], line: Callable[[], str | None]) -> None:
        super().__init__()
        self.rates, self.line = iter(rates), line
        self.graph: Any = get_proxy_mode().tracer.graph  # type: ignore[union-attr]
        self.zeros: list[Tensor] = []
        self.boolean_masks: list[tuple[Tensor, Tensor]] = []

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        canonical = F._canonical_mask

        def remembering(mask: Tensor | None, *arguments: Any, **named: Any) -> Any:
            added = canonical(mask, *arguments, **named)
            if mask is not None and added is not None and mask.dtype == torch.bool:
                self.boolean_masks.append((added, mask))
            return added

        # Detecting a causal mask looks at its values, and only picks a faster kernel.
        undetected = mock.patch(
            "torch.nn.modules.transformer._detect_is_causal_mask", lambda _, hint=None, size=None: bool(hint)
        )
        with self, mock.patch.object(F, "_canonical_mask", remembering), undetected:
            yield

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # torch.export's own record of a node's origin leaves out functions that are not called forward.
        result, line = self._call(func, args, kwargs or {}), self.line()
        for node in reversed(self.graph.nodes):
            if "line" in node.meta.get("custom", ()):
                break
            node.meta["custom"] = {"line": line}
        return result

    def _call(self, func: Any, args: Any, kwargs: Any) -> Any:
        if func in DROPOUTS:
            return _dropout(args[0], next(self.rates, kwargs["p"]), DROPOUTS[func], func is F.dropout1d)
        if func is F.scaled_dot_product_attention:
            named: Any = (
                dict(zip(("query", "key", "value", "attn_mask", "dropout_p", "is_causal"), args, strict=False)) | kwargs
            )
            return func(**named | {"dropout_p": next(self.rates, named.get("dropout_p", 0.0))})
        if func is F.multi_head_attention_forward:
            return self._attention(args, kwargs) or func(*args, **kwargs | {"training": True})
        if func in _RECURRENT:
            return self._recurrent(_RECURRENT[func], *args)
        if func in _TRANSPOSED:
            return _transposed_convolution(func, *args, **kwargs)
        result = _REWRITTEN.get(func, func)(*args, **kwargs)
        if func in (torch.zeros, Tensor.new_zeros):
            self.zeros.append(result)
        return result

    def _attention(self, args: Sequence[Any], named: dict[str, Any]) -> tuple[Tensor, Tensor | None] | None:
        """None for what Keras's layer lacks: masks of any values, and added keys."""
        query, key, value, _, heads, packed, bias, bias_k, _, add_zero, rate, output_weight, output_bias = args
        given = [named.get("attn_mask"), named.get("key_padding_mask")]
        pairs, padded = (next((mask for added, mask in self.boolean_masks if added is each), each) for each in given)
        extras = bias_k, named.get("static_k"), named.get("static_v")
        if query.dim() != 3 or add_zero or any(extra is not None for extra in extras):
            return None
        if any(mask is not None and mask.dtype != torch.bool for mask in (pairs, padded)):
            return None
        length, batch, width = query.shape
        hidden = (
            None if pairs is None else pairs[None, None] if pairs.dim() == 2 else pairs.unflatten(0, (batch, heads))
        )
        if padded is not None:
            hidden = padded[:, None, None] if hidden is None else hidden | padded[:, None, None]
        separate = named.get("use_separate_proj_weight")
        weights = [named[f"{part}_proj_weight"] for part in "qkv"] if separate else packed.chunk(3)
        output, chances = stand_in(
            "attention",
            [(batch, length, width), (batch, heads, length, key.shape[0])],
            inputs=[each.transpose(0, 1) for each in (query, key, value)],
            weights=[*weights, output_weight],
            biases=None if bias is None else [*bias.chunk(3), output_bias],
            visible=None if hidden is None else ~hidden,
            heads=heads,
            rate=rate,
            need_weights=named.get("need_weights", True),
        )
        chances = chances.mean(1) if named.get("average_attn_weights", True) else chances
        return output.transpose(0, 1), chances if named.get("need_weights", True) else None

    def _recurrent(self, cell: str, x: Tensor, given: Any, parameters: Sequence[Tensor], *options: Any) -> Any:
        """A node for each layer, batch first. A state of zeros is left to the layer."""
        _, layers, rate, _, bidirectional, batch_first = options
        states, ways = list(given) if cell == "lstm" else [given], 1 + bidirectional
        zero = all(any(state is zeros and not state._version for zeros in self.zeros) for state in states)
        each, x, finals = len(parameters) // (layers * ways), x if batch_first else x.transpose(0, 1), []
        for layer in range(layers):
            x = _dropout(x, rate, "dropout") if layer else x
            own = range(layer * ways, (layer + 1) * ways)
            weights = [list(parameters[at * each : (at + 1) * each]) for at in own]
            initial = [state[at] for at in own for state in states]
            if each % 2:
                x, *last = _projected_lstm(x, initial, weights)
            else:
                shapes = [(*x.shape[:2], ways * states[0].shape[2]), *(state.shape for state in initial)]
                x, *last = stand_in(
                    "recurrent", shapes, x=x, states=None if zero else initial, weights=weights, cell=cell
                )
            finals += last
        stacked = (torch.stack(finals[at :: len(states)]) for at in range(len(states)))
        return x if batch_first else x.transpose(0, 1), *stacked


def _dropout(x: Tensor, rate: float, op: str, one_axis: bool = False) -> Tensor:
    if one_axis and x.dim() == 2:
        return _dropout(x[None], rate, op)[0]
    return stand_in(op, [x.shape], x=x, p=rate)[0] if rate else x


def _projected_lstm(x: Tensor, initial: list[Tensor], weights: list[list[Tensor]]) -> list[Tensor]:
    """Keras has no LSTM with a projection, so it becomes a Python loop."""
    sequences, last = [], []
    for way, (kernel, recurrent_kernel, *biases, projection) in enumerate(weights):
        (h, c), outputs, (bias, recurrent_bias) = initial[2 * way : 2 * way + 2], [], biases or (None, None)
        for frame in F.linear(x.flip(1) if way else x, kernel, bias).unbind(1):
            i, f, g, o = (frame + F.linear(h, recurrent_kernel, recurrent_bias)).chunk(4, 1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            outputs.append(h := F.linear(o.sigmoid() * c.tanh(), projection))
        sequences.append(torch.stack(outputs, 1).flip(1) if way else torch.stack(outputs, 1))
        last += [h, c]
    return [torch.cat(sequences, 2), *last]


def _transposed_convolution(
    func: Callable[..., Tensor],
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor:
    """With groups or dilation, which TensorFlow lacks: an ordinary convolution of the input spread out with zeros."""
    rank = weight.dim() - 2
    strides, paddings, extras, dilations = (
        (list(value) if isinstance(value, Sequence) else [value]) * rank
        for value in (stride, padding, output_padding, dilation)
    )
    if groups == 1 and max(dilations) == 1:
        return func(input, weight, bias, stride, padding, output_padding)
    x, sides = input, list[int]()
    for at in range(rank):
        axis, reach = x.dim() - rank + at, dilations[at] * (weight.shape[2 + at] - 1) - paddings[at]
        if strides[at] > 1:
            x = F.pad(x.unsqueeze(axis + 1), [0, 0] * (rank - at - 1) + [0, strides[at] - 1]).flatten(axis, axis + 1)
        sides = [reach, reach + extras[at] - (strides[at] - 1), *sides]
    kernel = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).flip(list(range(2, 2 + rank)))
    return _TRANSPOSED[func](F.pad(x, sides), kernel, bias, 1, 0, dilations[:rank], groups)


def _batch_norm(
    x: Tensor, mean: Any, variance: Any, weight: Any, bias: Any, training: bool, momentum: float, eps: float
) -> Tensor:
    statistics = {"mean": None, "variance": None} if training else {"mean": mean, "variance": variance}
    return stand_in("batch_norm", [x.shape], x=x, weight=weight, bias=bias, momentum=momentum, eps=eps, **statistics)[0]


def _instance_norm(
    x: Tensor,
    running_mean: Any,
    running_var: Any,
    weight: Any,
    bias: Any,
    use_input_stats: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    if use_input_stats:
        return torch.group_norm(x, x.shape[1], weight, bias, eps)
    return _batch_norm(x, running_mean, running_var, weight, bias, False, momentum, eps)


def _max_pool(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    """In one dimension, unlike in two, torch fixes the length."""
    options = {"kernel_size": kernel_size, "stride": stride or kernel_size, "padding": padding, "dilation": dilation}
    flat: Any = {
        key: [*([value] if isinstance(value, int) else value), int(key != "padding")] for key, value in options.items()
    }
    shape = F.max_pool2d(input[..., None], **flat, ceil_mode=ceil_mode).shape[:-1]
    return stand_in("max_pool1d", [shape], x=input, **options, ceil_mode=ceil_mode)[0]


_REWRITTEN: dict[Any, Callable[..., Tensor]] = {
    F.batch_norm: _batch_norm,
    F.instance_norm: _instance_norm,
    F.max_pool1d: _max_pool,
    torch.max_pool1d: _max_pool,
}
