"""Figures in words that a person can act on."""

from harness.results.records import Verdict


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    factor, unit = time_unit(seconds)
    return f"{significant(seconds * factor)} {unit}"


def time_unit(seconds: float) -> tuple[float, str]:
    return (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "us")


def significant(number: float, digits: int = 3) -> str:
    """Rounded, with no exponent where a reader would not expect one."""
    rounded = float(f"{number:.{digits}g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 10 ** (digits - 1) else f"{rounded:#.{digits}g}"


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
        roughly = float(f"{verdict.break_even_steps:.2g}")
        start = f"It starts more slowly, and pays off from about {roughly:,.0f} steps on."
    return f"{faster} is {times} times as fast as {slower} ({spread}). {start}{scope}"
