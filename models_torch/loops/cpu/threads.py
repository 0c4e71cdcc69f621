"""Dealing work to as many threads as torch has."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

from models_torch import compat


def in_threads(work: Callable[[int], None], count: int) -> None:
    """Call `work` for each number below `count`. A thread takes the next one whenever it is free.

    torch's own threads spin for a while after each op, so other ones would have to share the cores with them.
    """
    waiting = iter(range(count))
    errors: list[BaseException] = []

    def take_work() -> None:
        try:
            for number in waiting:
                if not errors:
                    work(number)
        except BaseException as error:  # OpenMP would drop it, be it Ctrl-C
            errors.append(error)

    threads = torch.get_num_threads()
    if min(threads, count) > 1 and not compat.run_on_own_threads(take_work):
        with ThreadPoolExecutor(threads) as pool:
            for _ in range(threads):
                pool.submit(take_work)
    take_work()
    if errors:
        raise errors[0]
