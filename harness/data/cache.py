"""Large stores are parsed once and then mapped from disk."""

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
from harness.files import cache_folder

LARGE_BYTES = 32 * 2**20


def entry_for(source: Source, files: Sequence[Path]) -> Path:
    """Named after the files' bytes and the readers' code, never after times and sizes, so it cannot be stale."""
    request = json.dumps([dataclasses.asdict(source), [str(file.resolve()) for file in files]])
    content = hashlib.sha256()
    for path in [*files, *sorted(Path(__file__).parent.rglob("*.py"))]:
        with path.open("rb") as file:
            content.update(hashlib.file_digest(file, "sha256").digest())
    return cache_folder() / f"store-{hashlib.sha256(request.encode()).hexdigest()[:16]}-{content.hexdigest()[:32]}"


def load(entry: Path) -> SeriesStore | None:
    """None if the entry is absent or damaged."""
    try:
        fields = json.loads((entry / "store.json").read_text())
        digest, offsets = fields.pop("sha256"), np.array(fields.pop("offsets"))
        store = SeriesStore(map_rows(entry / "values", len(fields["columns"])), offsets, **fields)
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return store if _digest(entry / "values") == digest else None


def save(entry: Path, store: SeriesStore, values: Path) -> None:
    """Move the file `values` into the cache, in place of what earlier versions of the same files left there."""
    staging = values.parent / "entry"
    staging.mkdir()
    fields = {name: value for name, value in vars(store).items() if name != "values"}
    fields |= {"offsets": store.offsets.tolist(), "sha256": _digest(values)}
    (staging / "store.json").write_text(json.dumps(fields))
    values.rename(staging / "values")
    for outdated in entry.parent.glob(f"{entry.name.rpartition('-')[0]}-*"):
        shutil.rmtree(outdated, ignore_errors=True)
    with contextlib.suppress(OSError):  # another process stored the same entry meanwhile
        staging.rename(entry)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
