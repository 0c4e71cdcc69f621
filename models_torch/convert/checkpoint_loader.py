"""Loading a checkpoint, as people save them, into a user's model."""

import pickle
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from harness.errors import InputError, listed
from harness.workers.task_loop import first_line

_WRAPPERS = ("module", "_orig_mod")
_DEPTH = 4


def load_weights(model: nn.Module, path: Path, key: str | None, allow_pickle: bool) -> list[str]:
    """Every tensor of the model must be there, in its shape. Returns what the user should be told."""
    wanted = {name: tensor for name, tensor in model.state_dict(keep_vars=True).items() if isinstance(tensor, Tensor)}
    stored = dict(_tensors(_read(path, allow_pickle), "", _DEPTH))
    if not stored:
        raise InputError(f"{path} holds no named tensors. Save it with torch.save(model.state_dict(), path).")
    # A model may have a real layer called `module`, so names count as they are before wrappers are taken out.
    readings = [(wanted, stored)]
    if len(plain := _unwrapped(wanted)) == len(wanted) and len(loose := _unwrapped(stored)) == len(stored):
        readings.append((plain, loose))
    fits = [[_Fit(own, found, prefix) for prefix in _prefixes(own, found, key)] for own, found in readings]
    fit = _best(next((each for each in fits if any(not fit.missing for fit in each)), fits[-1]), path, key, stored)
    with torch.no_grad():
        for name, tensor in fit.found.items():
            if not tensor.isfinite().all() and fit.wanted[name].isfinite().all():
                raise InputError(f"{path} holds NaN or infinity in {name}. Use weights from before training diverged.")
            fit.wanted[name].copy_(tensor)
    notes = [f"Loaded {len(fit.found):,} tensors from {path}" + f", under '{fit.prefix[:-1]}'" * bool(fit.prefix) + "."]
    if any(tensor.dtype in (torch.float16, torch.bfloat16) for tensor in fit.found.values()):
        notes.append("Its half-precision weights were widened to float32.")
    if fit.unused:
        notes.append(f"The model has NO place for {len(fit.unused):,} of its tensors: {listed(fit.unused, 5)}.")
    return notes


class _Fit:
    """The stored tensors under one prefix."""

    def __init__(self, wanted: dict[str, Tensor], stored: dict[str, Tensor], prefix: str) -> None:
        self.wanted, self.prefix = wanted, prefix
        under = {name.removeprefix(prefix): tensor for name, tensor in stored.items() if name.startswith(prefix)}
        self.found = {name: under[name] for name in wanted if name in under}
        filled = {id(wanted[name]) for name in self.found}  # tied weights may be stored once
        absent = [name for name, tensor in wanted.items() if id(tensor) not in filled]
        self.missing = [name for name in absent if not name.endswith("num_batches_tracked")]
        self.misshapen = [name for name, tensor in self.found.items() if tensor.shape != wanted[name].shape]
        self.unused = [name for name in under if name not in wanted and not name.startswith("optimizer")]

    def equals(self, other: "_Fit") -> bool:
        return all(
            name in other.found and torch.equal(tensor, other.found[name]) for name, tensor in self.found.items()
        )


def _best(fits: list[_Fit], path: Path, key: str | None, stored: dict[str, Tensor]) -> _Fit:
    if not fits:
        where = f" under '{key}'" if key else ""
        raise InputError(
            f"{path} has none of the model's tensors{where}. It holds {listed(stored, 5)}. Check both names."
        )
    fits.sort(key=lambda fit: (len(fit.missing), len(fit.misshapen), len(fit.prefix)))
    fit = fits[0]
    if fit.missing:
        others = f" It has, unused: {listed(fit.unused, 5)}." if fit.unused else ""
        raise InputError(
            f"{path} lacks {len(fit.missing):,} of the model's tensors: {listed(fit.missing, 5)}.{others} "
            "Build the model as it was trained."
        )
    if fit.misshapen:
        name = fit.misshapen[0]
        raise InputError(
            f"In {path}, {name} has the shape {tuple(fit.found[name].shape)}, and in the model "
            f"{tuple(fit.wanted[name].shape)}. Build the model with the sizes that it was trained with."
        )
    rivals = [other for other in fits[1:] if not (other.missing or other.misshapen or other.equals(fit))]
    if rivals and fit.prefix != f"{key}." and not (key == "" and not fit.prefix):
        names = listed(f"'{each.prefix[:-1]}'" for each in [fit, *rivals])
        raise InputError(f"{path} holds several sets of weights for this model: {names}. Choose with --weights-key.")
    return fit


def _prefixes(wanted: dict[str, Tensor], stored: dict[str, Tensor], key: str | None) -> set[str]:
    cuts = ((name, at) for name in stored for at in range(len(name)) if not at or name[at - 1] == ".")
    prefixes = {name[:at] for name, at in cuts if name[at:] in wanted}
    return {prefix for prefix in prefixes if not key or f".{key}." in f".{prefix}"}


def _unwrapped(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {
        ".".join(part for part in name.split(".") if part not in _WRAPPERS): value for name, value in tensors.items()
    }


def _tensors(content: Any, prefix: str, depth: int) -> Iterator[tuple[str, Tensor]]:
    if isinstance(content, Tensor) and prefix:
        yield prefix[:-1], content
    elif isinstance(content, nn.Module):
        yield from _tensors(content.state_dict(), prefix, depth)
    elif depth and isinstance(content, Mapping | list | tuple):
        for name, item in content.items() if isinstance(content, Mapping) else enumerate(content):
            yield from _tensors(item, f"{prefix}{name}.", depth - 1)


def _read(path: Path, allow_pickle: bool) -> Any:
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    try:
        if is_safetensors:
            return safetensors.torch.load_file(path)
        with path.open("rb") as file:  # given a path, torch would go by its suffix
            return torch.load(file, map_location="cpu", weights_only=not allow_pickle)
    except Exception as error:  # unpickling raises anything
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error) and not allow_pickle:
            objects = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
            raise InputError(
                f"{path} holds pickled objects besides tensors ({listed(sorted(objects), 3) or 'of other classes'}), "
                "and loading "
                "those can run any code. If you trust the file, pass --allow-pickle; or save the state dict alone."
            ) from error
        reason = first_line(error)[:120] if allow_pickle or is_safetensors else type(error).__name__
        raise InputError(
            f"{path} is damaged, or is no torch or safetensors checkpoint ({reason}). Copy or save it again."
        ) from error
