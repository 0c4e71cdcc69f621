"""The pickler that copies a caller's live object for a worker."""

import dis
import linecache
import marshal
import os
import random
from types import CodeType, FunctionType, ModuleType
from typing import IO, Any

import cloudpickle
import numpy as np

from harness.frameworks import framework_module
from harness.model.factory import is_library_path
from harness.model.factory_imports import frameworks_among


class LivePickler(cloudpickle.Pickler):
    """Notes the packages and the cells that it meets, and lets each framework pickle what plain pickle cannot."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.packages: set[str] = set()
        self.cells: dict[str, str] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle drops the file's name, by which we find the user's lines
            return marshal.loads, (marshal.dumps(value),)
        if reduced := _reduce_random(value):
            return reduced
        if isinstance(value, ModuleType):
            self.packages.add(value.__name__.partition(".")[0])
        elif isinstance(value, FunctionType):
            self._note_code(value.__code__)
        else:
            bases = value.__mro__ if isinstance(value, type) else type(value).__mro__
            packages = {str(base.__module__).partition(".")[0] for base in bases}
            self.packages |= packages
            # The value is that framework's, so the caller's process has imported it already.
            for framework in frameworks_among(packages):
                reduced = framework_module(framework, "convert.live_objects").reduce(value)
                if reduced is not NotImplemented:
                    return reduced
        return super().reducer_override(value)

    def _note_code(self, code: CodeType) -> None:
        if not os.path.isfile(code.co_filename) and (lines := linecache.getlines(code.co_filename)):
            self.cells[code.co_filename] = "".join(lines)
        if is_library_path(code.co_filename):
            return
        for instruction in dis.get_instructions(code):
            if instruction.opname == "IMPORT_NAME":
                self.packages.add(instruction.argval.partition(".")[0])
            elif isinstance(instruction.argval, CodeType):
                self._note_code(instruction.argval)


def _reduce_random(value: Any) -> Any:
    """Return how to rebuild a random function or generator from the worker's own modules, or None for other values.

    The doctor watches draws through those modules. And a plain pickle of `np.random.rand` would copy NumPy's shared
    generator with it, which a DataLoader then could not seed for each of its workers.
    """
    if type(value) is np.random.Generator:
        return _generator, (value.bit_generator,)
    if type(value) is np.random.RandomState:
        return _random_state, (), value.__getstate__()
    if callable(value):
        for module in (np.random, random):
            for name in module.__all__:
                if vars(module).get(name) is value:
                    return getattr, (module, name)
    return None


def _generator(bit_generator: np.random.BitGenerator) -> np.random.Generator:
    return np.random.Generator(bit_generator)


def _random_state() -> np.random.RandomState:
    return np.random.RandomState()
