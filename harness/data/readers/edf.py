"""The reader of EDF and BDF recordings. Values are in each signal's physical unit."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import edfio
import numpy as np

from harness.data.file_source import Source
from harness.data.formats import suffix_of
from harness.data.readers import columns
from harness.data.readers.rows import Findings, Rows, as_floats, refuse_table_options
from harness.errors import InputError, listed


def read(path: Path, source: Source, findings: Findings) -> Iterator[Rows]:
    """Yield the recording as one series, whose channels are signals of one sample rate."""
    refuse_table_options(source, path)
    with warnings.catch_warnings(record=True, action="always") as raised:
        signals = _signals(path)
        names = columns.distinct_names([signal.label for signal in signals])
        if source.columns is None:
            chosen = _main_signals(signals, names, findings)
        else:
            chosen = columns.select(names, source.columns, path)
        rates = {signals[position].sampling_frequency for position in chosen}
        if len(rates) > 1:
            each = listed(f"{names[at]} {signals[at].sampling_frequency:g} Hz" for at in chosen)
            raise InputError(f"{path}: these signals differ in their sample rates: {each}. Name those of one rate.")
        values = np.stack([as_floats(signals[position].data, source, path) for position in chosen], 1)
    for warning in raised or ():  # such as that the file is cut off, or a signal has no calibration
        findings.note(f"{path}: {warning.message}")
    findings.sample_rates |= rates
    yield Rows(str(path), [names[position] for position in chosen], values)


def _signals(path: Path) -> Sequence[Any]:
    read_recording = edfio.read_bdf if suffix_of(path) == ".bdf" else edfio.read_edf
    try:
        recording = read_recording(path, header_encoding="latin-1")
        has_gaps = recording.reserved.endswith("+D") and not recording.is_continuous
    except (IndexError, ArithmeticError) as error:
        raise ValueError(str(error)) from None
    if not recording.signals:
        raise InputError(f"{path} holds annotations and no signal. Leave it out, with a glob such as '*PSG.edf'.")
    if has_gaps:
        raise InputError(f"{path} has gaps in time, which windows would cross. Export each stretch as its own file.")
    return recording.signals


def _main_signals(signals: Sequence[Any], names: list[str], findings: Findings) -> list[int]:
    """Return the positions of the signals with the sample rate that most samples have, and list the others."""
    samples: Counter[float] = Counter()
    for signal in signals:
        samples[signal.sampling_frequency] += signal.samples_per_data_record
    ((main_rate, _),) = samples.most_common(1)
    chosen = []
    for position, signal in enumerate(signals):
        if signal.sampling_frequency != main_rate:
            findings.skipped_columns[names[position]] = f"sampled at {signal.sampling_frequency:g} Hz"
        elif signal.label == "Status" and len(signals) > 1:  # where BioSemi's recorders keep their triggers
            findings.skipped_columns[names[position]] = "event codes"
        else:
            chosen.append(position)
    return chosen
