"""The Keras form of each ATen op, one module for each family. Importing the package fills the table of ops.

Each function takes the builder, `b`, and then the op's arguments under their ATen names; see `op_table.op`. It computes
what torch's op of that name does, so only those that do so in an unexpected way have a docstring.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
