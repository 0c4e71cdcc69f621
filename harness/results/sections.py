"""What a report says about each comparison, as plain text and tables. HTML and Markdown only lay it out."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from harness.machine import readable_bytes
from harness.results import phrases
from harness.results.comparability import (
    defaults_of,
    differences,
    gpu_names,
    machine_of,
    processor_of,
    variables_of,
    work_of,
)
from harness.results.explanation import breakdown_table
from harness.results.recommendation import recommendation
from harness.results.records import Result
from harness.results.tuning_summary import Finding, tuning_findings
from harness.results.views.compare import arm_table, time_to_target_table
from harness.results.views.page import Table
from harness.workloads.registry import find_workload, workload_names

_MOST_FACTS_IN_A_TITLE = 4


@dataclass(frozen=True)
class Section:
    """The part of a report that is about one comparison."""

    title: str
    recommendation: str
    verdicts: dict[str, str]
    arms: Table
    notes: list[str]
    tuning: list[Finding]
    breakdown: Table | None
    time_to_target: Table | None
    parity: str
    errors: Table | None
    adjustments: list[str]
    environment: dict[str, str]
    command: str


def sections(results: Sequence[Result], steps: int | None) -> list[Section]:
    """Return a section for each result. With `steps`, it recommends an arm for a job of that length."""
    return [_section(result, title, steps) for result, title in zip(results, titles(results), strict=True)]


def machines_warning(results: Sequence[Result]) -> str | None:
    """Return a warning if the results come from different kinds of machine."""
    # One machine may have run some comparisons on its GPU and others without.
    kinds: list[dict[str, object]] = []
    for machine in (machine_of(result) | {"gpu": None} for result in results):
        if all(differences(kind, machine) for kind in kinds):  # an older result says less about the same machine
            kinds.append(machine)
    count = len(kinds)
    if count <= 1:
        return None
    return f"These results come from {count} kinds of machine. Every ratio is from one comparison on one machine."


def titles(results: Sequence[Result]) -> list[str]:
    """Return a title for each result. Results that would share one get the facts that tell them apart added."""
    short_titles = [phrases.title(result) for result in results]
    all_facts = [work_of(result) | machine_of(result) | variables_of(result) for result in results]
    facts_by_title: dict[str, list[dict[str, object]]] = {}
    for title, facts in zip(short_titles, all_facts, strict=True):
        facts_by_title.setdefault(title, []).append(facts)
    full_titles = []
    for title, facts in zip(short_titles, all_facts, strict=True):
        differing = _differing_facts(facts, facts_by_title[title])
        full_titles.append("; ".join([title, *differing[:_MOST_FACTS_IN_A_TITLE]]))
    return full_titles


def _differing_facts(facts: dict[str, object], others: list[dict[str, object]]) -> list[str]:
    return [f"{key}={value}" for key, value in facts.items() if any(other.get(key) != value for other in others)]


def _section(result: Result, title: str, steps: int | None) -> Section:
    notes = [note for arm in result.arms for note in phrases.arm_notes(arm)]
    if result.interrupted:
        notes.append("It was stopped before its end.")
    breakdown = breakdown_table(result)
    return Section(
        title=title,
        recommendation=recommendation(result, steps),
        verdicts=phrases.verdict_paragraphs(result),
        arms=_with_one_line_headers(arm_table(result)),
        notes=notes,
        tuning=tuning_findings(result),
        breakdown=_with_one_line_headers(breakdown) if breakdown else None,
        time_to_target=time_to_target_table(result) if "target_loss" in result.settings else None,
        parity=phrases.parity_sentence(result),
        errors=_error_table(result),
        adjustments=result.parity.adjustments,
        environment=_environment_facts(result),
        command=result.command if result.command else _rebuilt_command(result),
    )


def _with_one_line_headers(table: Table) -> Table:
    return Table([header.replace("\n/", "/").replace("\n", " ") for header in table.headers], table.rows)


def _error_table(result: Result) -> Table | None:
    """Return each arm's error in each stage of the parity check, or None if no arm was checked."""
    stages = list(result.parity.errors)
    rows = []
    for arm in result.arms:
        if arm.parity:
            outcome = "passed" if arm.parity.passed else "FAILED"
            errors = [f"{arm.parity.errors.get(stage, 0):.1e}" for stage in stages]
            rows.append([arm.id, outcome, *errors, f"{sum(arm.parity.left_out.values()):,}"])
    return Table(["arm", "parity", *stages, "left out"], rows) if rows else None


def _environment_facts(result: Result) -> dict[str, str]:
    """Return the facts about the machine, the data and the settings, by heading. Empty ones are left out."""
    environment = result.environment
    memory = readable_bytes(environment["memory_bytes"])
    versions = {"twinbench": environment.get("twinbench"), "Python": environment.get("python"), **result.versions}
    flags = [f"{arm.id}: {_pairs(arm.compiler_flags)}" for arm in result.arms if arm.compiler_flags]
    rounds = max(len(arm.samples) for arm in result.arms)
    load = [sample.other_cores for arm in result.arms for sample in arm.samples if sample.other_cores is not None]
    facts = {
        "Machine": f"{environment['cpu']}, {environment['cores']} core(s), {memory}, {environment['system']}",
        "Processor": _pairs(processor_of(result), separator=" "),
        "GPU": gpu_names(result),
        "Versions": _pairs(versions, separator=" "),
        "Switches": _pairs(defaults_of(result), separator=" "),
        "Compiler flags": "; ".join(flags),
        "Variables": _pairs(environment.get("variables", {})),
        "Measured": f"{environment.get('date')}, in {rounds} round(s)",
        "Other programs": f"used up to {max(load):.2f} core(s) during the rounds" if load else None,
        "Data": ". ".join(sentence.rstrip(".") for sentence in phrases.data_sentences(result.data)),
        "Data's SHA-256": result.data["sha256"],
        "Settings": _pairs({key: value for key, value in result.workload.items() if key != "name"}),
    }
    return {heading: text for heading, text in facts.items() if text}


def _pairs(values: Mapping[str, object], separator: str = "=") -> str:
    return ", ".join(f"{key}{separator}{phrases.setting_text(value)}" for key, value in values.items())


def _rebuilt_command(result: Result) -> str:
    """Return the command line of a result that does not store it. Only the options for reading files are lost."""
    words = ["twinbench", "compare", result.workload["name"]]
    words += ["--arms", ",".join(arm.id.partition("#")[0] for arm in result.arms)]
    words += ["--device", result.settings["device"]]
    words += ["--threads", str(result.settings["threads"])]
    words += ["--rounds", str(result.settings.get("rounds", 5))]
    comment = ""
    if not isinstance(result.data["source"], str):
        comment = "  # and the options that its files were read with"
        for path in result.data["source"]:
            words += ["--data", path]
    for key, value in _changed_settings(result).items():
        words += ["--set", f"{key}={value}"]
    return shlex.join(words) + comment


def _changed_settings(result: Result) -> dict[str, str]:
    """Return the settings of a built-in workload that differ from a comparison's defaults, as `--set` takes them."""
    name = result.workload["name"]
    if name not in workload_names():
        return {}
    defaults = vars(find_workload(name).defaults) | {"last_batch": "drop"}
    changed = {}
    for key, default in defaults.items():
        text = phrases.setting_text(result.workload.get(key, default))
        if text != phrases.setting_text(default):
            changed[key] = text
    return changed
