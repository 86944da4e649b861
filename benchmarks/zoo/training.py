"""Trains the cases into a database, each in a forked process of its own."""

import multiprocessing
import os
import re
from collections.abc import Sequence
from multiprocessing.connection import wait

import gradwatch

from .cases import Case, cases_of


def train(framework: str, seeds: Sequence[int], db: str, only: str, jobs: int) -> None:
    """Runs that the database already has are left as they are."""
    os.environ["GRADWATCH_DB"] = db  # for the cases that resume
    cases = [case for case in cases_of(framework).values() if re.search(only, case.name)]
    with gradwatch.open(db, create=True) as database:
        present = {run.name for run in database.runs()}
    # Memory readings need a fresh heap, and some cases kill their process.
    forking = multiprocessing.get_context("fork")
    working: list[multiprocessing.process.BaseProcess] = []
    for seed, case in ((seed, case) for seed in seeds for case in cases):
        if case.run_name(seed) in present:
            continue
        while len(working) >= jobs:
            wait([process.sentinel for process in working])
            working = [process for process in working if process.is_alive()]
        print(case.run_name(seed), flush=True)
        working.append(forking.Process(target=train_case, args=(case, seed, db)))
        working[-1].start()
    for process in working:
        process.join()


def train_case(case: Case, seed: int, db: str) -> None:
    trial = case.start(seed, db)
    with trial.run:
        case.train(trial)
