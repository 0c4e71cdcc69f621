"""Options with which a run's files give the values that an earlier release read from them.

Earlier releases skipped some columns of numbers, and took some headers and labels for data. A run that was started on
such a reading can only go on with it.
"""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from harness.data.examples import Preprocessing
from harness.data.file_source import Source
from harness.data.formats import is_table
from harness.data.ingest import read_data
from harness.errors import InputError

_OPENING_ROWS = 1000


def possible_options(source: Source, known: Preprocessing) -> Iterator[dict[str, Any]]:
    """Yield the changes to the source that are worth a try. `known` is what the run learnt from its data."""
    if not is_table(source.files()[0][0]):
        yield {"array": "*"}
        return
    if not known.vocabulary:
        yield {"columns": ",".join(known.columns)}
        with contextlib.suppress(InputError, IndexError):
            if all(name.isdigit() for name in known.columns):
                yield {"columns": _past_late_columns(source, known.columns)}
    yield {"header": False}
    yield {"header": False, "skip_rows": source.skip_rows + 1}


def _past_late_columns(source: Source, positions: list[str]) -> str:
    """Return where the columns are that had these positions when those that start late were not counted."""
    store = read_data(dataclasses.replace(source, columns=None, missing=None))
    is_late = np.isnan(store.values[:_OPENING_ROWS]).all(axis=0)
    late = {name for name, starts_late in zip(store.columns, is_late, strict=True) if starts_late}
    counted = [str(at) for at in range(len(store.columns) + len(store.skipped_columns)) if str(at) not in late]
    return ",".join(counted[int(position)] for position in positions)
