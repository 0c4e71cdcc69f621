"""The table of ops. Each function takes the builder and an ATen op's arguments; see `builder.op`.

Importing this package imports every module in it, which fills the table.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
