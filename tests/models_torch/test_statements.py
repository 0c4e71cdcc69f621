"""Tidying the statements of generated source must not change what they compute."""

import random

from tests.frameworks import inside


def random_loop(seed):
    """Return a block in which a loop's step mixes and swaps three carried numbers."""
    from models_torch.convert.generate.statements import RETURN, Block, Statement

    choose, block = random.Random(seed), Block()
    carried = [block.variable("state", keep=True) for _ in range(3)]
    known, step = list(carried), []
    for _ in range(5):
        code = f"{choose.choice(known)} {choose.choice('+-')} {choose.choice(known)} * 3"
        known.append(block.variable("y"))
        step.append(Statement(known[-1], code, choose.choice(["", "a", "b"])))
    step.append(Statement(", ".join(carried), ", ".join(choose.choices(known, k=3)), is_movable=False))
    block.statements += [Statement(each, str(at + 1), is_movable=False) for at, each in enumerate(carried)]
    block.statements += [Statement("_", "range(3)", body=step), Statement(RETURN, ", ".join(carried))]
    return block


def result_of(lines):
    scope = {}
    exec("def run():\n    " + "\n    ".join(lines), scope)
    return scope["run"]()


@inside("torch")
def test_any_loop_gives_the_same_numbers_once_tidied(framework):
    for seed in range(300):
        *first, loop, last = random_loop(seed).statements
        plain = [f"{each.target} = {each.code}" for each in first] + ["for _ in range(3):"]
        plain += [f"    {each.target} = {each.code}" for each in loop.body] + [f"return {last.code}"]
        assert result_of(random_loop(seed).lines([])) == result_of(plain), seed
