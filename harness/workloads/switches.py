"""The switches that a search may try. Each framework's package lists them in `switches.toml`.

A choice is written as the Python that a user would put into their own script, and a worker runs that very text.
"""

import functools
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from harness.frameworks import import_root


@dataclass(frozen=True)
class Choice:
    """One value of one switch. Those two names identify it."""

    switch: str
    value: str
    variables: Mapping[str, str] = field(default_factory=dict, compare=False)
    """Environment variables that the framework reads as it is imported."""
    lines: Sequence[str] = field(default=(), compare=False)
    """Python to run after the import, and before the first op."""
    optimiser: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """Keyword arguments for the optimiser."""
    modes: Sequence[str] = field(default=(), compare=False)
    """The only modes that it affects. Without any, it affects the whole process."""
    own_cache: bool = False
    """Whether it changes the compiled code, but not the key under which the compiler caches that."""
    recompiles: bool = False
    """Whether an arm that compiles has to do all of that again for it."""


@dataclass(frozen=True)
class Setting:
    """A value for some of a framework's switches. All others are at their defaults, whatever the environment says."""

    choices: tuple[Choice, ...] = ()

    def with_choice(self, choice: Choice) -> "Setting":
        others = [each for each in self.choices if each.switch != choice.switch]
        return Setting(tuple(sorted([*others, choice], key=lambda each: each.switch)))

    @property
    def values(self) -> dict[str, str]:
        return {choice.switch: choice.value for choice in self.choices}

    @property
    def variables(self) -> dict[str, str]:
        return {name: value for choice in self.choices for name, value in choice.variables.items()}

    @property
    def optimiser(self) -> dict[str, Any]:
        return {name: value for choice in self.choices for name, value in choice.optimiser.items()}

    @property
    def lines(self) -> list[str]:
        return [line for choice in self.choices for line in choice.lines]

    def apply(self, framework: str) -> None:
        """Run its lines. Call this only in the framework's worker."""
        if self.lines:
            exec("\n".join([*_plain_imports(self.lines), _table(framework)["import"], *self.lines]), {})

    def script(self, framework: str, device: str, threads: int, unset: Sequence[str]) -> list[str]:
        """Return the lines that give a user's own script this setting. It ran without the variables `unset`."""
        table = _table(framework)
        early = [f'os.environ["{name}"] = "{value}"' for name, value in self.variables.items()]
        late = [line.format(threads=threads) for line in table["always"][device]]
        replaced = {line.partition("(")[0] for line in self.lines}
        late = [line for line in late if line.partition("(")[0] not in replaced] + self.lines
        lines = [*_plain_imports(early + late), *early, table["import"], *late]
        if names := [name for name in unset if name not in self.variables]:
            lines.insert(0, f"# Start Python without {', '.join(names)} in its environment.")
        if self.optimiser:
            arguments = ", ".join(f"{name}={value}" for name, value in self.optimiser.items())
            lines.append(f"# Pass {arguments} to your optimiser.")
        return lines


# Both frameworks allocate through glibc. It reads its MALLOC_ variables before a script's first line has run, so a
# script has to call mallopt.
_KEEP_MEMORY = Choice(
    "allocator",
    "keep-memory",
    lines=[
        "ctypes.CDLL(None).mallopt(-1, 2**30)  # M_TRIM_THRESHOLD",
        "ctypes.CDLL(None).mallopt(-2, 2**26)  # M_TOP_PAD",
        "ctypes.CDLL(None).mallopt(-3, 2**25)  # M_MMAP_THRESHOLD",
    ],
)


def offered_choices(framework: str, device: str, threads: int) -> list[Choice]:
    """Return each value that is worth trying for each of a framework's switches."""
    choices = []
    for switch, table in _table(framework)["switch"].items():
        if table.get("device", device) == device:
            shared = {key: table[key] for key in ("modes", "own_cache", "recompiles") if key in table}
            choices += [Choice(switch, value, **shared, **fields) for value, fields in _values(table, threads)]
    return [*choices, _KEEP_MEMORY] if device == "cpu" else choices


def _values(table: dict[str, Any], threads: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the values of one switch. One that sets a number of threads has those below the default."""
    if "threads" not in table:
        yield from table["values"].items()
        return
    for count in sorted({1, threads // 4, threads // 2} - {0, threads}):
        yield str(count), {"lines": [table["threads"].format(threads=count)]}


def _plain_imports(lines: Sequence[str]) -> list[str]:
    return [f"import {module}" for module in ("ctypes", "os") if any(line.startswith(f"{module}.") for line in lines)]


@functools.cache
def _table(framework: str) -> dict[str, Any]:
    return tomllib.loads((import_root("harness") / f"models_{framework}/runtime/switches.toml").read_text("utf-8"))
