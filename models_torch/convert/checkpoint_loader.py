"""Loading a torch or safetensors checkpoint into a user's model, however it was nested or wrapped when saved."""

import pickle
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from harness.errors import InputError, listed
from harness.workers.tracebacks import first_line
from models_torch import compat

# What DataParallel and torch.compile add to the names in a state dict.
_WRAPPERS = ("module", compat.COMPILED_MODULE_ATTRIBUTE)
_DEEPEST_NESTING = 4

Named = dict[str, Tensor]


def load_weights(model: nn.Module, path: Path, key: str | None, allow_pickle: bool) -> list[str]:
    """Load the checkpoint into the model, and return notes for the user.

    Every tensor of the model must be there, in its shape. `key` chooses among several sets of weights.
    """
    wanted = {name: tensor for name, tensor in model.state_dict(keep_vars=True).items() if isinstance(tensor, Tensor)}
    stored = dict(_named_tensors(_read(path, allow_pickle), "", _DEEPEST_NESTING))
    if not stored:
        raise InputError(f"{path} holds no named tensors. Save it with torch.save(model.state_dict(), path).")
    matches = _matches(wanted, stored, key)
    if not matches:
        where = f" under '{key}'" if key else ""
        raise InputError(
            f"{path} has none of the model's tensors{where}. It holds {listed(stored, 5)}. Check both names."
        )
    match = _best(matches, path, key)
    with torch.no_grad():
        for name, tensor in match.found.items():
            if not tensor.isfinite().all() and match.wanted[name].isfinite().all():
                raise InputError(f"{path} holds NaN or infinity in {name}. Use weights from before training diverged.")
            match.wanted[name].copy_(tensor)
    return _notes(match, path)


class _Match:
    """How well the stored tensors under one prefix fit the model."""

    def __init__(self, wanted: Named, stored: Named, prefix: str) -> None:
        self.wanted = wanted
        self.prefix = prefix
        under = {name.removeprefix(prefix): tensor for name, tensor in stored.items() if name.startswith(prefix)}
        self.found = {name: under[name] for name in wanted if name in under}
        filled = {id(wanted[name]) for name in self.found}  # tied weights may be stored once
        absent = [name for name, tensor in wanted.items() if id(tensor) not in filled]
        self.missing = [name for name in absent if not name.endswith("num_batches_tracked")]
        self.misshapen = [name for name, tensor in self.found.items() if tensor.shape != wanted[name].shape]
        self.unused = [name for name in under if name not in wanted and not name.startswith("optimizer")]

    @property
    def key(self) -> str:
        """The prefix as the user would write it, without its last dot."""
        return self.prefix[:-1]

    def has_values_of(self, other: "_Match") -> bool:
        return all(
            name in other.found and torch.equal(tensor, other.found[name]) for name, tensor in self.found.items()
        )


def _matches(wanted: Named, stored: Named, key: str | None) -> list[_Match]:
    """Return a match for each prefix under which the checkpoint has some of the model's tensors."""
    # A model may have a real layer called `module`, so the names are first tried as they are.
    as_named = [_Match(wanted, stored, prefix) for prefix in _prefixes(wanted, stored, key)]
    if any(not match.missing for match in as_named):
        return as_named
    plain_wanted = _without_wrappers(wanted)
    plain_stored = _without_wrappers(stored)
    if len(plain_wanted) < len(wanted) or len(plain_stored) < len(stored):  # two names became one
        return as_named
    return [_Match(plain_wanted, plain_stored, prefix) for prefix in _prefixes(plain_wanted, plain_stored, key)]


def _best(matches: list[_Match], path: Path, key: str | None) -> _Match:
    """Return the best match. Raise an `InputError` if it is incomplete, or if another is as good and differs."""
    best, *others = sorted(matches, key=lambda match: (len(match.missing), len(match.misshapen), len(match.prefix)))
    if best.missing:
        unused = f" It has, unused: {listed(best.unused, 5)}." if best.unused else ""
        raise InputError(
            f"{path} lacks {len(best.missing):,} of the model's tensors: {listed(best.missing, 5)}.{unused} "
            "Build the model as it was trained."
        )
    if best.misshapen:
        name = best.misshapen[0]
        raise InputError(
            f"In {path}, {name} has the shape {tuple(best.found[name].shape)}, and in the model "
            f"{tuple(best.wanted[name].shape)}. Build the model with the sizes that it was trained with."
        )
    rivals = [other for other in others if not (other.missing or other.misshapen or other.has_values_of(best))]
    if rivals and best.key != key:
        names = listed(f"'{match.key}'" for match in [best, *rivals])
        raise InputError(f"{path} holds several sets of weights for this model: {names}. Choose with --weights-key.")
    return best


def _notes(match: _Match, path: Path) -> list[str]:
    where = f", under '{match.key}'" if match.prefix else ""
    notes = [f"Loaded {len(match.found):,} tensors from {path}{where}."]
    if any(tensor.dtype in (torch.float16, torch.bfloat16) for tensor in match.found.values()):
        notes.append("Its half-precision weights were widened to float32.")
    if match.unused:
        notes.append(f"The model has NO place for {len(match.unused):,} of its tensors: {listed(match.unused, 5)}.")
    return notes


def _prefixes(wanted: Named, stored: Named, key: str | None) -> set[str]:
    """Return each prefix, "" or ending in a dot, that stands before a wanted name. With a `key`, it must hold that."""
    prefixes: set[str] = set()
    for name in stored:
        starts = [0, *(at + 1 for at, character in enumerate(name) if character == ".")]
        prefixes.update(name[:start] for start in starts if name[start:] in wanted)
    if key:
        return {prefix for prefix in prefixes if f".{key}." in f".{prefix}"}
    return prefixes


def _without_wrappers(tensors: Named) -> Named:
    def plain(name: str) -> str:
        return ".".join(part for part in name.split(".") if part not in _WRAPPERS)

    return {plain(name): tensor for name, tensor in tensors.items()}


def _named_tensors(content: Any, prefix: str, depth: int) -> Iterator[tuple[str, Tensor]]:
    """Yield each tensor in nested dicts, lists and modules, with the keys that lead to it joined by dots."""
    if isinstance(content, Tensor) and prefix:
        yield prefix[:-1], content
    elif isinstance(content, nn.Module):
        yield from _named_tensors(content.state_dict(), prefix, depth)
    elif depth and isinstance(content, Mapping | list | tuple):
        items = content.items() if isinstance(content, Mapping) else enumerate(content)
        for name, item in items:
            yield from _named_tensors(item, f"{prefix}{name}.", depth - 1)


def _read(path: Path, allow_pickle: bool) -> Any:
    """Return the file's content. Its first bytes tell the format, whatever its suffix."""
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"  # a JSON header, after its length
    try:
        if is_safetensors:
            return safetensors.torch.load_file(path)
        with path.open("rb") as file:  # given a path, torch would go by its suffix
            return torch.load(file, map_location="cpu", weights_only=not allow_pickle)
    except Exception as error:  # unpickling raises anything
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error) and not allow_pickle:
            raise _pickle_refused(path) from error
        reason = first_line(error)[:120] if allow_pickle or is_safetensors else type(error).__name__
        raise InputError(
            f"{path} is damaged, or is no torch or safetensors checkpoint ({reason}). Copy or save it again."
        ) from error


def _pickle_refused(path: Path) -> InputError:
    classes = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
    which = listed(sorted(classes), 3) or "of other classes"
    return InputError(
        f"{path} holds pickled objects besides tensors ({which}), and loading those can run any code. "
        "If you trust the file, pass --allow-pickle; or save the state dict alone."
    )
