"""The codecs that a run had before it was resumed. They are kept, so that what they encoded can still be decoded."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from harness.errors import InputError
from harness.files import PathLike
from harness.model.checkpoint import BEST_FILE, LAST_FILE, Checkpoint, load_checkpoint

EARLIER_FOLDER = "earlier"


def keep_codecs(folder: Path) -> None:
    """Copy the weights of the folder's last and best codec, which training is about to replace."""
    for _, codec in _codecs([folder / LAST_FILE, folder / BEST_FILE]):
        path = folder / EARLIER_FOLDER / f"epoch-{codec.epochs}-{codec.weights_sha256()[:12]}.safetensors"
        path.parent.mkdir(exist_ok=True)
        codec.without_optimiser().save(path)


def codecs_beside(checkpoint: PathLike) -> Iterator[tuple[Path, Checkpoint]]:
    """Yield every codec of the run that this folder or file belongs to, with its path."""
    folder = Path(checkpoint) if Path(checkpoint).is_dir() else Path(checkpoint).parent
    yield from _codecs(
        [folder / LAST_FILE, folder / BEST_FILE, *sorted(folder.glob(f"{EARLIER_FOLDER}/*.safetensors"))]
    )


def _codecs(paths: list[Path]) -> Iterator[tuple[Path, Checkpoint]]:
    for path in paths:
        with contextlib.suppress(InputError):  # one that is missing or damaged can decode nothing
            checkpoint = load_checkpoint(path)
            if checkpoint.has_codebook:
                yield path, checkpoint
