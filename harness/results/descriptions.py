"""The types of the dicts that say on which machine and with which settings something was run."""

from typing import NotRequired, TypedDict


class ComparisonSettings(TypedDict):
    """How a comparison was run. A stored result may lack the optional keys."""

    device: str
    threads: int
    precision: NotRequired[str]
    timeout: NotRequired[float | None]
    rounds: NotRequired[int]
    budget: NotRequired[float | None]
    sample_s: NotRequired[float]
    """How long each arm was timed in each round."""
    target_loss: NotRequired[float]
    max_epochs: NotRequired[int]


class FrameworkDescription(TypedDict):
    """A framework as a worker found it."""

    device: str
    device_name: str | None
    no_cuda: str | None
    """Why the framework cannot use a GPU, or None if it can."""
    tf32: NotRequired[bool]
    versions: dict[str, str]
    onednn: NotRequired[bool]
    thread_pools: NotRequired[dict[str, int]]


class Processor(TypedDict):
    """What tells two processors of one name apart. A field is None where the system does not say."""

    vendor: str | None
    family: int | None
    model: int | None
    instruction_set: list[str]
    """Its vector extensions, by which frameworks choose their kernels."""


class Environment(TypedDict):
    """The machine and the software that a figure was measured with."""

    twinbench: str
    date: str
    cpu: str
    processor: NotRequired[Processor | None]
    """Missing from older results, and None where py-cpuinfo is not installed."""
    cores: int
    memory_bytes: int
    system: str
    python: str
    frameworks: dict[str, FrameworkDescription]
    variables: dict[str, str]
    """The environment variables that workers inherited, among those that change a framework's speed."""
