"""Plays many histories, on both stores, and prints the seed and the story of each that fails.

python -m tests.simulation [HOW_MANY] [FIRST_SEED]
"""

import asyncio
import logging
import os
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from tests.rig.postgres import Postgres
from tests.rig.stores import cheap_stores
from tests.simulation.history import on_postgres, play, without_real_waits


def play_all(seeds):
    logging.disable(logging.CRITICAL)
    failed = []
    with ExitStack() as stack:
        stack.enter_context(without_real_waits())
        stack.enter_context(cheap_stores())
        postgres = stack.enter_context(Postgres()) if any(map(on_postgres, seeds)) else None
        for seed in seeds:
            with tempfile.TemporaryDirectory() as root:
                state = postgres.emptied_database() if on_postgres(seed) else f"sqlite:///{root}/state.db"
                try:
                    story = asyncio.run(asyncio.wait_for(play(seed, Path(root), state), 120))
                except Exception:
                    story = [traceback.format_exc()]
            if story:
                failed.append(seed)
                print(f"seed {seed} fails:", *story, sep="\n", flush=True)
    return failed


def main(count=10_000, first=0):
    processes = min(count, os.cpu_count() + 1)  # Each spends some of its time waiting.
    seeds = range(first, first + count)
    with ProcessPoolExecutor(processes) as pool:
        shares = pool.map(play_all, [seeds[start::processes] for start in range(processes)])
        failed = sorted(seed for share in shares for seed in share)
    print(
        f"{count - len(failed):,} of {count:,} histories passed" + (f"; failed: {failed}" if failed else "")
    )
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
