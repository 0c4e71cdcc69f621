"""The statements of a generated `forward`, and the steps that make them read as if written by hand.

They start as one for each node, with numbered variables. Those that nothing needs go, each layer's are joined into one
line, and the variables get their names.
"""

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from harness.naming import identifier, unique_names

RETURN = "return"
"""The target of the last statement."""
_VARIABLE = re.compile(r"__v\d+__")
_LONGEST_JOINED = 80
_PASSING = "h"
"""The name of a value that only the next statement reads."""


@dataclass
class Statement:
    target: str
    """What is assigned, or the variables of a loop. It is empty for a bare call."""
    code: str
    layer: str = ""
    """The Keras layer that it is part of. It is empty for a helping step, which may join any line."""
    body: "list[Statement] | None" = None
    is_movable: bool = True
    """Whether it may move into the one statement that reads its result."""

    def walk(self) -> Iterator["Statement"]:
        yield self
        for inner in self.body or ():
            yield from inner.walk()

    def reads(self) -> list[str]:
        return [variable for each in self.walk() for variable in _VARIABLE.findall(each.code)]


@dataclass
class Block:
    """All statements of a function."""

    statements: list[Statement] = field(default_factory=list)
    wishes: dict[str, str] = field(default_factory=dict)
    """By variable: the name that it should get."""
    kept: set[str] = field(default_factory=set)
    """The variables that get that name however briefly they live."""

    def variable(self, wish: str, keep: bool = False) -> str:
        variable = f"__v{len(self.wishes)}__"
        self.wishes[variable] = wish
        if keep:
            self.kept.add(variable)
        return variable

    def lines(self, reserved: Collection[str]) -> list[str]:
        """Return the source of the block. No variable gets a reserved name."""
        while self._drop_unread(self.statements, self._read_counts()):
            pass
        self._join(self.statements, self._read_counts())
        for step in [each.body for outer in self.statements for each in outer.walk() if each.body]:
            self._assign_in_place(step)
        passing = unique_names([*reserved, _PASSING])[-1]
        names = dict.fromkeys(self._passing(self.statements), passing)
        read = self._read_counts()
        assigned = _VARIABLE.findall(" ".join(each.target for outer in self.statements for each in outer.walk()))
        names |= {variable: "_" for variable in assigned if not read[variable]}
        others = [variable for variable in dict.fromkeys(assigned) if variable not in names]
        wished = unique_names([*reserved, passing, *(identifier(self.wishes[variable]) for variable in others)])
        names |= zip(others, wished[len(wished) - len(others) :], strict=True)
        return list(_rendered(self.statements, names, ""))

    def _read_counts(self) -> Counter[str]:
        return Counter(variable for statement in self.statements for variable in statement.reads())

    def _drop_unread(self, statements: list[Statement], read: Counter[str]) -> bool:
        """Drop the assignments that nothing reads, and return whether there was any."""
        count, changed = len(statements), False
        for statement in reversed(list(statements)):
            assigned = _VARIABLE.findall(statement.target)
            if statement.body is not None:
                changed |= self._drop_unread(statement.body, read)
            elif assigned and not any(read[variable] for variable in assigned):
                statements[:] = [each for each in statements if each is not statement]
                read.subtract(statement.reads())
        return changed or len(statements) < count

    def _join(self, statements: list[Statement], read: Counter[str]) -> None:
        """Move each value that is read once into its reader, if both belong to one layer and the line stays short."""
        waiting: dict[str, Statement] = {}
        moved = set()
        for statement in statements:
            for variable in _VARIABLE.findall(statement.code):
                earlier = waiting.get(variable)
                if not earlier or (earlier.layer and statement.layer and earlier.layer != statement.layer):
                    continue
                joined = _normalised(statement.code.replace(variable, f"({earlier.code})"))
                if len(_VARIABLE.sub("hh", joined)) <= _LONGEST_JOINED:
                    statement.code, statement.layer = joined, statement.layer or earlier.layer
                    moved.add(id(earlier))
            if statement.body is not None:
                self._join(statement.body, read)
                waiting.clear()
            elif statement.is_movable and read[statement.target] == 1:
                waiting[statement.target] = statement
        statements[:] = [statement for statement in statements if id(statement) not in moved]

    def _assign_in_place(self, step: list[Statement]) -> None:
        """Shorten the assignment that ends a loop's step, where a new value can go straight into its variable."""
        last = step[-1]
        if last.is_movable:  # the loop carries nothing
            return
        for old in _VARIABLE.findall(last.target):
            pairs = dict(zip(_VARIABLE.findall(last.target), _items(last.code), strict=True))
            new = pairs.pop(old)
            place = next((at for at, each in enumerate(step[:-1]) if new in _VARIABLE.findall(each.target)), None)
            if place is None or step[place].body or new in self.kept:
                continue
            if not any(old in each.reads() for each in step[place + 1 :]):
                last.target, last.code = ", ".join(pairs), ", ".join(pairs.values())
                for each in (inner for outer in step for inner in outer.walk()):
                    each.target, each.code = each.target.replace(new, old), each.code.replace(new, old)
        if not last.target:
            step.pop()

    def _passing(self, statements: list[Statement]) -> Iterator[str]:
        """Yield the variables that only the very next statement reads."""
        read = self._read_counts()
        for statement, following in zip(statements, [*statements[1:], None], strict=True):
            if statement.body:
                yield from self._passing(statement.body)
                continue
            assigned = [variable for variable in _VARIABLE.findall(statement.target) if read[variable]]
            if len(assigned) != 1 or not following or following.body is not None or assigned[0] in self.kept:
                continue
            if following.reads().count(assigned[0]) == read[assigned[0]]:
                yield assigned[0]


def _normalised(code: str) -> str:
    """Return the code without needless brackets."""
    return ast.unparse(ast.parse(code))


def _items(code: str) -> list[str]:
    """Return the items of a tuple, or else the whole code as the only one."""
    tree = ast.parse(code, mode="eval").body
    return [ast.unparse(item) for item in (tree.elts if isinstance(tree, ast.Tuple) else [tree])]


def _rendered(statements: list[Statement], names: dict[str, str], indent: str) -> Iterator[str]:
    def named(text: str) -> str:
        return _VARIABLE.sub(lambda match: names[match[0]], text)

    for statement in statements:
        target, code = named(statement.target), ", ".join(_items(named(statement.code)))
        if statement.body is not None:
            yield f"{indent}for {target} in {code}:"
            yield from _rendered(statement.body, names, indent + "    ")
        elif target == RETURN:
            yield f"{indent}return {code}"
        else:
            yield indent + (f"{target.replace('(_, _)', '_')} = {code}" if target else code)
