"""What a report says, as plain text and tables. HTML and Markdown only lay it out."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from harness.machine import readable_bytes
from harness.results import phrases as sentences
from harness.results.comparability import machine_of, work_of
from harness.results.recommendation import recommendation
from harness.results.records import Result
from harness.results.views.compare import arm_table, race_table
from harness.workloads import WORKLOADS, find_workload


class Table(NamedTuple):
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Section:
    title: str
    recommendation: str
    verdicts: dict[str, str]
    arms: Table
    notes: list[str]
    race: Table | None
    parity: str
    errors: Table | None
    adjustments: list[str]
    environment: dict[str, str]
    command: str


def sections(results: Sequence[Result], steps: int | None) -> list[Section]:
    return [_section(result, title, steps) for result, title in zip(results, titles(results), strict=True)]


def machines_warning(results: Sequence[Result]) -> str | None:
    count = len({repr(machine_of(result) | {"gpu": None}) for result in results})
    return (
        f"These results come from {count} kinds of machine. Every ratio is from one comparison on one machine."
        if count > 1
        else None
    )


def titles(results: Sequence[Result]) -> list[str]:
    """With whatever else tells results of the same title apart."""
    plain, facts = (
        [sentences.title(result) for result in results],
        [work_of(result) | machine_of(result) for result in results],
    )
    full = []
    for title, own in zip(plain, facts, strict=True):
        alike = [each for other, each in zip(plain, facts, strict=True) if other == title]
        telling = [f"{key}={value}" for key, value in own.items() if any(each.get(key) != value for each in alike)]
        full.append("; ".join([title, *telling[:4]]))
    return full


def _section(result: Result, title: str, steps: int | None) -> Section:
    headers, rows = arm_table(result)
    checked = [(arm.id, arm.parity) for arm in result.arms if arm.parity]
    stages = list(result.parity.errors)
    errors = [
        [
            name,
            "passed" if parity.passed else "FAILED",
            *(f"{parity.errors.get(stage, 0):.1e}" for stage in stages),
            f"{sum(parity.left_out.values()):,}",
        ]
        for name, parity in checked
    ]
    return Section(
        title=title,
        recommendation=recommendation(result, steps),
        verdicts={
            sentences.VERDICT_TITLES.get(name, name): verdict.summary for name, verdict in result.verdicts.items()
        },
        arms=Table([header.replace("\n/", "/").replace("\n", " ") for header in headers], rows),
        notes=[note for arm in result.arms for note in sentences.arm_notes(arm)]
        + ["It was stopped before its end."] * result.interrupted,
        race=Table(*race_table(result)) if "target_loss" in result.settings else None,
        parity=sentences.parity_sentence(result),
        errors=Table(["arm", "parity", *stages, "left out"], errors) if errors else None,
        adjustments=result.parity.adjustments,
        environment=_environment(result),
        command=result.command or _rebuilt_command(result),
    )


def _environment(result: Result) -> dict[str, str]:
    found, flags = result.environment, {arm.id: arm.compiler_flags for arm in result.arms if arm.compiler_flags}
    versions = {name: version for each in found["frameworks"].values() for name, version in each["versions"].items()}
    facts = {
        "Machine": (
            f"{found['cpu']}, {found['cores']} core(s), {readable_bytes(found['memory_bytes'])}, {found['system']}"
        ),
        "GPU": machine_of(result)["gpu"],
        "Versions": _pairs({"twinbench": found.get("twinbench"), "Python": found.get("python"), **versions}, " "),
        "Compiler flags": "; ".join(f"{name}: {_pairs(own)}" for name, own in flags.items()),
        "Variables": _pairs(found.get("variables", {})),
        "Measured": f"{found.get('date')}, in {max(len(arm.samples) for arm in result.arms)} round(s)",
        "Data": ". ".join(sentence.rstrip(".") for sentence in sentences.data_sentences(result.data)),
        "Data's SHA-256": result.data["sha256"],
        "Settings": _pairs({key: value for key, value in result.workload.items() if key != "name"}),
    }
    return {name: text for name, text in facts.items() if text}


def _pairs(values: dict[str, object], sign: str = "=") -> str:
    return ", ".join(f"{key}{sign}{sentences.setting_text(value)}" for key, value in values.items())


def _rebuilt_command(result: Result) -> str:
    """For a result that does not hold its command. It lacks only the options with which files were read."""
    name, settings, source = result.workload["name"], result.settings, result.data["source"]
    defaults = vars(find_workload(name).defaults) | {"last_batch": "drop"} if name in WORKLOADS else {}
    words = ["twinbench", "compare", name, "--arms", ",".join(arm.id.partition("#")[0] for arm in result.arms)]
    words += [
        "--device",
        settings["device"],
        "--threads",
        str(settings["threads"]),
        "--rounds",
        str(settings.get("rounds", 5)),
    ]
    for path in () if isinstance(source, str) else source:
        words += ["--data", str(path)]
    for key, default in defaults.items():
        if (value := sentences.setting_text(result.workload.get(key, default))) != sentences.setting_text(default):
            words += ["--set", f"{key}={value}"]
    return shlex.join(words) + "  # and the options that its files were read with" * (not isinstance(source, str))
