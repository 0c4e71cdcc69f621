"""What the user has asked of quantising."""

import fnmatch
import math
from collections.abc import Sequence
from dataclasses import dataclass

from harness.errors import InputError, listed, unknown_name
from harness.tflite.modes import Mode


@dataclass(frozen=True)
class Quantising:
    mode: Mode
    keep_float: Sequence[str] = ()
    """Patterns of the layers to spare."""
    max_error: float | None = None

    @classmethod
    def checked(cls, mode: str | None, keep_float: Sequence[str], max_error: float | str | None) -> "Quantising | None":
        if mode is None:
            if keep_float or max_error is not None:
                raise InputError("--keep-float and --max-error spare layers from --quantize. Name its mode too.")
            return None
        if mode.lower() not in list(Mode):
            raise unknown_name("--quantize", mode, map(str, Mode))
        return cls(Mode(mode.lower()), keep_float, None if max_error is None else _share(max_error))

    def spared(self, layers: Sequence[str]) -> list[str]:
        """Return the layers that a pattern names, or that lie inside one that it names."""
        found: dict[str, None] = {}
        for pattern in self.keep_float:
            forms = (pattern, f"{pattern}[.:/]*")
            named = [layer for layer in layers if any(fnmatch.fnmatchcase(layer, form) for form in forms)]
            if not named:
                raise InputError(
                    f"--keep-float {pattern} names no layer that {self.mode} changes. A batch norm or an activation "
                    f"is often part of the layer before it. Choose from: {listed(layers, 40) or 'none'}."
                )
            found |= dict.fromkeys(named)
        return list(found)


def _share(given: float | str) -> float:
    text = str(given).strip()
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not 0 < share < 1:
        raise InputError(f"--max-error takes a share between 0 and 1, such as 0.05 or 5%, not '{given}'.")
    return share
