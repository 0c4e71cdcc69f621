"""The ways in which a TFLite file can be quantised."""

from enum import StrEnum


class Mode(StrEnum):
    FLOAT16 = "float16"
    DYNAMIC = "dynamic"
    INT8 = "int8"
    INT8_FULL = "int8-full"
    INT16X8 = "int16x8"

    @property
    def activations(self) -> str | None:
        """The type of the tensors between ops, if the mode changes that. Then it needs data to calibrate on."""
        return {Mode.INT8: "int8", Mode.INT8_FULL: "int8", Mode.INT16X8: "int16"}.get(self)

    @property
    def is_integer_only(self) -> bool:
        """Whether all ops, inputs and outputs become integers, as far as they can."""
        return self in (Mode.INT8_FULL, Mode.INT16X8)
