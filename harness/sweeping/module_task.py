"""Inside a worker: finding the user's modules on which a factory depends."""

import sys
from dataclasses import dataclass
from pathlib import Path

from harness.model.factory import is_library_path, is_users_file
from harness.model.file_factory import FileFactory
from harness.model.local_modules import imported_files
from harness.workers.task import Context, Task


@dataclass(frozen=True)
class ListLocalModules(Task[list[Path]]):
    """Call the factory, and reply with the user's modules that it has imported, or may import later."""

    factory: FileFactory

    def run(self, context: Context) -> list[Path]:
        before = set(sys.modules)
        self.factory.call()
        modules = [module for name, module in list(sys.modules.items()) if name not in before]
        names = [getattr(module, "__dict__", {}).get("__file__") for module in modules]
        loaded = {Path(name).resolve() for name in names if name and is_users_file(name)}
        folders = [Path(entry) for entry in sys.path if not is_library_path(entry)]
        found = imported_files({self.factory.path, *(path for path in loaded if path.suffix == ".py")}, folders)
        own = {path.resolve() for path in [*found, *loaded] if not is_library_path(str(path))}
        return sorted(own - {self.factory.path})
