"""Keeping generated kernels as files, which is where Numba and Triton look for their source and keep their caches."""

import hashlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from harness.files import write_atomically
from harness.scratch import cache_folder


def load_kernel(source: str, library: Path) -> ModuleType:
    """Return the module with this source. Its name also covers the folder of the `library` that it calls."""
    digest = hashlib.sha256(source.encode())
    for path in sorted(library.glob("*.py")):
        digest.update(path.read_bytes())
    name = f"twinbench_kernel_{digest.hexdigest()[:24]}"
    if name in sys.modules:
        return sys.modules[name]
    path = cache_folder() / "kernels" / f"{name}.py"
    path.parent.mkdir(exist_ok=True)
    if not path.exists() or path.read_bytes() != source.encode():  # writing it again would outdate Numba's cache
        write_atomically(path, source)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
