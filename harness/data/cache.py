"""The on-disk cache of parsed data, so that large files are parsed once and memory-mapped after that."""

import contextlib
import dataclasses
import hashlib
import json
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from harness.data.file_source import Source
from harness.data.store import SeriesStore, map_rows
from harness.scratch import cache_folder


def entry_for(source: Source, files: Sequence[Path]) -> Path:
    """Return the folder in which the cache keeps these files when they are read with these options.

    Its name is a hash of the files' bytes and of the readers' code, never of times and sizes, so it cannot be stale.
    """
    request = json.dumps([dataclasses.asdict(source), [str(file.resolve()) for file in files]])
    content = hashlib.sha256()
    for path in [*files, *sorted(Path(__file__).parent.rglob("*.py"))]:
        content.update(_file_hash(path).encode())
    request_hash = hashlib.sha256(request.encode()).hexdigest()
    return cache_folder() / f"store-{request_hash[:16]}-{content.hexdigest()[:32]}"


def load(entry: Path) -> SeriesStore | None:
    """Return the cached store, or None if the entry is absent or damaged."""
    try:
        fields = json.loads((entry / "store.json").read_text())
        digest = fields.pop("sha256")
        offsets = np.array(fields.pop("offsets"))
        store = SeriesStore(map_rows(entry / "values", len(fields["columns"])), offsets, **fields)
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return store if _file_hash(entry / "values") == digest else None


def save(entry: Path, store: SeriesStore, values: Path) -> None:
    """Cache the store, moving the file `values` into the entry. Entries for older versions of the files go."""
    staging = values.parent / "entry"
    staging.mkdir()
    fields = {name: value for name, value in vars(store).items() if name != "values"}
    fields |= {"offsets": store.offsets.tolist(), "sha256": _file_hash(values)}
    (staging / "store.json").write_text(json.dumps(fields))
    values.rename(staging / "values")
    same_request = entry.name.rpartition("-")[0]
    for outdated in entry.parent.glob(f"{same_request}-*"):
        shutil.rmtree(outdated, ignore_errors=True)
    with contextlib.suppress(OSError):  # another process stored the same entry meanwhile
        staging.rename(entry)


def _file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
