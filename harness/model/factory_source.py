"""A user's model with the weights to load into it, and getting it from torch into a Keras worker."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.files import PathLike
from harness.model.factory import Factory
from harness.progress import Progress
from harness.workers.launcher import Launcher
from harness.workers.worker import Worker


@dataclass(frozen=True)
class UserSource:
    factory: str
    weights: str | None = None
    weights_key: str | None = None
    allow_pickle: bool = False

    @classmethod
    def checked(
        cls, factory: str, weights: PathLike | None = None, key: str | None = None, allow_pickle: bool = False
    ) -> "UserSource":
        Factory.parse(factory)
        if weights is None and (key is not None or allow_pickle):
            raise InputError("--weights-key and --allow-pickle say how to read --weights. Name that file.")
        if weights is not None and not Path(weights).is_file():
            raise InputError(f"No such file: {weights}. Pass --weights the checkpoint file itself.")
        return cls(factory, None if weights is None else str(weights), key, allow_pickle)

    @property
    def parsed(self) -> Factory:
        return Factory.parse(self.factory)

    def require_torch(self, framework: str | None, advice: str) -> None:
        if self.parsed.framework(framework) != "torch":
            raise InputError(f"{self.factory} is a TensorFlow model, and this takes a torch model. {advice}")

    def refuse_replacing(self, folder: PathLike | None, names: list[str]) -> None:
        """Not even --overwrite replaces what is being ported."""
        own = {Path(path).resolve() for path in (self.parsed.file, self.weights) if path}
        for name in (name for name in names if folder is not None and Path(folder, name).resolve() in own):
            raise InputError(f"{Path(str(folder), name)} is the source, and would be replaced. Choose another --out.")


@contextmanager
def captured(
    source: UserSource, launcher: Launcher, work: Path, builder: str, progress: Progress, **options: Any
) -> Iterator[tuple[dict[str, Any], Worker]]:
    """Capture the model into `work`. Yields what was found, and the Keras task `builder`, which waits for a message.

    That one starts first: it says which ops it has, and torch takes the others apart.
    """
    progress("Capturing the torch model", None)
    arguments = {"source": dataclasses.asdict(source), "work": str(work), **options}
    with launcher.start("tf", builder, {"work": str(work)}) as keras:
        with launcher.start("torch", "models_torch.convert.tasks:capture", arguments) as torch:
            torch.receive()  # the model has loaded and run
            torch.send(keras.receive())
            found = torch.receive()["answer"]
        progress("Building the Keras model", None)
        yield found, keras
