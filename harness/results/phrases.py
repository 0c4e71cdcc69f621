"""Figures in words that a person can act on."""

from typing import Any

from harness.results.records import ArmResult, Result, Verdict

VERDICT_TITLES = {"stock": "Stock (written the documented way)", "tuned": "Tuned (each framework's best arm)"}


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    factor, unit = time_unit(seconds)
    return f"{significant(seconds * factor)} {unit}"


def long_duration(seconds: float) -> str:
    for size, unit in ((86400, "days"), (3600, "hours"), (60, "minutes")):
        if seconds >= 2 * size:
            return f"{significant(seconds / size, 2)} {unit}"
    return duration(seconds)


def time_unit(seconds: float) -> tuple[float, str]:
    return (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "us")


def significant(number: float, digits: int = 3) -> str:
    """Rounded, with no exponent where a reader would not expect one."""
    rounded = float(f"{number:.{digits}g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 10 ** (digits - 1) else f"{rounded:#.{digits}g}"


def setting_text(value: object) -> str:
    """As --set takes it."""
    if isinstance(value, list | tuple):
        return ",".join(map(str, value)) or "none"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def roughly(count: int) -> str:
    return f"{float(f'{count:.2g}'):,.0f}"


def verdict_sentence(verdict: Verdict) -> str:
    if verdict.status == "parity_failed":
        return "No verdict: an arm that it needs failed parity, so the work would not be the same."
    if verdict.ratio is None:
        return "No verdict: it needs two measured arms of this kind."
    ratio, faster, slower = verdict.ratio, verdict.faster, verdict.slower
    scope = " Only one framework's arms ran, so these are its best two." if verdict.one_framework else ""
    times = significant(ratio.median)
    if verdict.status == "inconclusive":
        return (
            f"Inconclusive: {faster} looked {times} times as fast as {slower}, but {verdict.samples} process(es) "
            f"each cannot prove it. Run without --quick, or allow more --rounds or --budget.{scope}"
        )
    spread = f"{verdict.confidence:.0%} interval {significant(ratio.low)} to {significant(ratio.high)}"
    if verdict.status == "no_difference":
        return f"There is no measurable difference between {faster} and {slower} (ratio {times}, {spread}).{scope}"
    start = "It is ahead from the first step on."
    if verdict.break_even_steps:
        start = f"It starts more slowly, and pays off from about {roughly(verdict.break_even_steps)} steps on."
    return f"{faster} is {times} times as fast as {slower} ({spread}). {start}{scope}"


def title(result: Result) -> str:
    workload, settings = result.workload, result.settings
    name = f"{workload['factory']}:" if "factory" in workload else f"{workload['name']}: window {workload['window']:,},"
    precision = settings.get("precision", "float32")
    return (
        f"{name} batch {workload['batch_size']:,}, on {settings['device']} with {settings['threads']} thread(s)"
        + f", in {precision}" * (precision != "float32")
    )


def data_sentences(data: dict[str, Any]) -> list[str]:
    source = data["source"] if isinstance(data["source"], str) else ", ".join(data["source"])
    if "series" in data:
        source += (
            f"; {data['series']:,} series, {data['channels']:,} channel(s), "
            f"{data['train_examples']:,} training and {data['validation_examples']:,} validation examples"
        )
    skipped = ", ".join(f"{name} ({reason})" for name, reason in data.get("skip_reasons", {}).items())
    return [source, *[f"Skipped columns: {skipped}"] * bool(skipped), *data["notes"]]


def parity_sentence(result: Result) -> str:
    parity = result.parity
    if not parity.checked:
        return "Parity: not checked, since no arm got that far."
    if not parity.passed:
        return f"Parity: FAILED for {', '.join(arm.id for arm in result.arms if arm.status == 'mismatch')}."
    if not parity.tolerance:
        return "Parity: passed; every arm's batches are bit-identical to the plan's."
    counts = {arm.parameters for arm in result.arms if arm.parameters}
    trained = f"; each arm trains {counts.pop():,} parameters" if len(counts) == 1 else ""
    return (
        "Parity: passed; "
        f"largest error {max(parity.errors.values(), default=0):.1e} (limit {parity.tolerance:.0e}){trained}."
    )


def arm_notes(arm: ArmResult) -> list[str]:
    notes = [arm.parity.ill_conditioned] if arm.parity and arm.parity.ill_conditioned else []
    notes += [] if arm.same_work else ["Its steps do other work than the others', so it decides no verdict."]
    notes += ["A kernel of ours, which shows what the hardware can do. It decides no verdict."] * bool(
        arm.role == "ceiling" and arm.step_s
    )
    notes += [f"Its trace is in {arm.profile}."] if arm.profile else []
    failure = [f"{arm.id}, {arm.status}: {arm.reason}"] if arm.reason else []
    return [*failure, *(f"{arm.id}: {note}" for note in [*notes, *arm.notes])]
