"""Numbers and results put into words, for the terminal and for reports."""

from harness.data.descriptions import DataDescription
from harness.frameworks import FRAMEWORKS
from harness.results.records import ArmResult, Result, Verdict
from harness.results.statuses import Role, VerdictStatus

_VERDICT_TITLES = {
    "stock": "Stock (written the documented way)",
    "tuned": "Tuned (each framework's best arm)",
    "float32": "The fastest in float32 (ported files included)",
}


def duration(seconds: float | None) -> str:
    """Return a time in seconds, milliseconds or microseconds, such as "12.3 ms". None becomes a dash."""
    if seconds is None:
        return "-"
    factor, unit = time_unit(seconds)
    return f"{significant(seconds * factor)} {unit}"


def long_duration(seconds: float) -> str:
    """Return a time like `duration`, but in minutes, hours or days if it has at least two of them."""
    for unit_s, unit in ((86400, "days"), (3600, "hours"), (60, "minutes")):
        if seconds >= 2 * unit_s:
            return f"{significant(seconds / unit_s, 2)} {unit}"
    return duration(seconds)


def time_unit(seconds: float) -> tuple[float, str]:
    """Return the factor that turns seconds into the unit that suits this time, and the name of that unit."""
    # At three digits, 0.9995 is rounded to 1.
    if seconds >= 0.9995:
        return 1, "s"
    if seconds >= 0.9995e-3:
        return 1e3, "ms"
    return 1e6, "us"


def significant(number: float, digits: int = 3) -> str:
    """Return the number rounded to so many significant digits. A large one is written out, without an exponent."""
    rounded = float(f"{number:.{digits}g}")
    if abs(rounded) >= 10 ** (digits - 1):
        return f"{rounded:,.0f}"
    return f"{rounded:#.{digits}g}"


def roughly(count: int) -> str:
    """Return a count rounded to two significant digits, such as "1,200"."""
    rounded = float(f"{count:.2g}")
    return f"{rounded:,.0f}"


def loss_text(loss: float | None) -> str:
    """Return a loss with four significant digits. None becomes a dash."""
    return "-" if loss is None else f"{loss:#.4g}"


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 step" or "5,000 steps"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def setting_text(value: object) -> str:
    """Return a setting's value as it is written after `--set KEY=`."""
    if isinstance(value, list | tuple):
        text = ",".join(map(str, value))
        return text if text else "none"
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return str(value)


def verdict_paragraphs(result: Result) -> dict[str, str]:
    """Return each verdict's summary by its heading. Verdicts that agree share one."""
    stock, tuned = result.verdicts["stock"], result.verdicts["tuned"]
    paragraphs = {_VERDICT_TITLES.get(name, name): verdict.summary for name, verdict in result.verdicts.items()}
    same_finding = (stock.status, stock.faster, stock.slower) == (tuned.status, tuned.faster, tuned.slower)
    if same_finding or stock.summary == tuned.summary:
        del paragraphs[_VERDICT_TITLES["stock"]], paragraphs[_VERDICT_TITLES["tuned"]]
        return {"Stock and tuned alike": tuned.summary} | paragraphs  # the tuned one has the wider interval
    return paragraphs


def verdict_sentence(verdict: Verdict, step_word: str = "step") -> str:
    """Return a verdict in words, for its `summary`."""
    if verdict.status == VerdictStatus.PARITY_FAILED:
        return "No verdict: an arm that it needs failed parity, so the work would not be the same."
    ratio = verdict.ratio
    if ratio is None:
        return "No verdict: it needs two measured arms of this kind."
    scope = " Only one framework's arms ran, so these are its best two." if verdict.one_framework else ""
    times = significant(ratio.median)
    if verdict.other_cores is not None:
        return (
            f"Inconclusive: other programs used {verdict.other_cores:.1f} core(s) while the arms were timed, which "
            f"slows some arms far more than others. Stop them, or lower --threads to the free cores, and run it again."
        )
    if verdict.status == VerdictStatus.INCONCLUSIVE:
        return (
            f"Inconclusive: {verdict.faster} looked {times} times as fast as {verdict.slower}, "
            f"but {verdict.samples} process(es) each cannot prove it. "
            f"Run without --quick, or allow more --rounds or --budget.{scope}"
        )
    spread = f"{verdict.confidence:.0%} interval {significant(ratio.low)} to {significant(ratio.high)}"
    if verdict.status == VerdictStatus.NO_DIFFERENCE:
        return (
            f"There is no measurable difference between {verdict.faster} and {verdict.slower} "
            f"(ratio {times}, {spread}).{scope}"
        )
    if verdict.break_even_steps:
        start = f"It starts more slowly, and pays off from about {roughly(verdict.break_even_steps)} {step_word}s on."
    else:
        start = f"It is ahead from the first {step_word} on."
    return f"{verdict.faster} is {times} times as fast as {verdict.slower} ({spread}). {start}{scope}"


def title(result: Result) -> str:
    """Return one line that says what was compared, at which size and on which device."""
    workload = result.workload
    if result.is_user_model:
        against = f" (A) against {workload['against']} (B)" if "against" in workload else ""
        text = f"{workload['factory']}{against}: batch {workload['batch_size']:,}"
    else:
        text = f"{workload['name']}: window {workload['window']:,}, batch {workload['batch_size']:,}"
    if result.inference:
        text += ", inference"
    text += f", on {result.settings['device']} with {result.settings['threads']} thread(s)"
    if result.precision != "float32":
        text += f", in {result.precision}"
    return text


def data_sentences(data: DataDescription) -> list[str]:
    """Return where the data is from and how large it is, followed by the notes from reading it."""
    summary = data["source"] if isinstance(data["source"], str) else ", ".join(data["source"])
    if "series" in data:
        summary += (
            f"; {data['series']:,} series, {data['channels']:,} channel(s), "
            f"{data['train_examples']:,} training and {data['validation_examples']:,} validation examples"
        )
    return [summary, *reading_notes(data.get("skip_reasons", {}), data["notes"])]


def reading_notes(skip_reasons: dict[str, str], notes: list[str]) -> list[str]:
    """Return the notes from reading files, after one that lists the skipped columns if there are any."""
    if not skip_reasons:
        return notes
    skipped = ", ".join(f"{name} ({reason})" for name, reason in skip_reasons.items())
    return [f"Skipped columns: {skipped}", *notes]


def parity_sentence(result: Result) -> str:
    """Return a sentence that says whether the arms compute the same thing."""
    parity = result.parity
    if parity.differences:
        return " ".join(difference_sentences(result))
    if not parity.checked:
        return "Parity: not checked, since no arm got that far."
    if mismatched := [arm.id for arm in result.arms if arm.parity and not arm.parity.passed]:
        return f"Parity: FAILED for {', '.join(mismatched)}."
    if not parity.passed:
        crashed = " and ".join(FRAMEWORKS.get(side, side) for side in parity.crashed)
        return f"Parity: NOT SHOWN, since every arm of {crashed} failed."
    if result.is_of_pipelines:
        return f"Parity: passed. {' '.join(parity.adjustments)}"
    if not parity.tolerance:
        return "Parity: passed; every arm's batches are bit-identical to the plan's."
    largest_error = max(parity.errors.values(), default=0)
    counts = {arm.parameters for arm in result.arms if arm.parameters}
    trained = f"; each arm trains {counts.pop():,} parameters" if len(counts) == 1 else ""
    sentence = f"Parity: passed; largest error {largest_error:.1e} (limit {parity.tolerance:.0e}){trained}."
    checked = {arm.contender for arm in result.arms if arm.parity}
    unchecked = dict.fromkeys(
        FRAMEWORKS.get(arm.contender, arm.contender) for arm in result.arms if arm.contender not in checked
    )
    return f"{sentence} No arm of {' or '.join(unchecked)} was checked." if unchecked else sentence


def difference_sentences(result: Result) -> list[str]:
    """Return that two factories differ, then each difference, and what came of that."""
    outcome = "To time them all the same, pass --allow-different."
    if not result.same_work:
        outcome = "They were timed all the same."
    opening = "Parity: FAILED. A and B are not the same work. Of two values, the first is A's."
    return [opening, *result.parity.differences, outcome]


def failure_sentence(arm: ArmResult) -> str:
    """Return how and why an arm that has a `reason` was stopped."""
    return f"{arm.id}, {arm.status}: {arm.reason}"


def arm_notes(arm: ArmResult) -> list[str]:
    """Return what a reader must know besides an arm's figures. Each note starts with the arm's id."""
    notes = []
    if arm.parity and arm.parity.ill_conditioned:
        notes.append(arm.parity.ill_conditioned)
    if not arm.same_work:
        notes.append("Its steps do other work than the others', so it decides no verdict.")
    if arm.role == Role.CEILING and arm.step_s:
        notes.append("A kernel of ours, which shows what the hardware can do. It decides no verdict.")
    if arm.role == Role.QUANTISED and arm.step_s:
        notes.append("Its outputs differ by the error that is shown, so it decides no verdict.")
    if arm.profile:
        notes.append(f"Its trace is in {arm.profile}.")
    sentences = [f"{arm.id}: {note}" for note in [*notes, *arm.notes]]
    if arm.reason:
        sentences.insert(0, failure_sentence(arm))
    return sentences
