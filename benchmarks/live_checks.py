"""Measures the share of a core that live findings take: python benchmarks/live_checks.py --layers 500."""

import argparse
import math
import random
import tempfile
import threading
import time
from pathlib import Path

import gradwatch


def checker_seconds() -> float:
    thread = next(thread for thread in threading.enumerate() if thread.name == "gradwatch-findings")
    assert thread.ident
    return time.clock_gettime(time.pthread_getcpuclockid(thread.ident))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--steps-per-second", type=int, default=500)
    parser.add_argument(
        "--layers", type=int, default=10, help="each has three series, sampled every 50 steps"
    )
    args = parser.parse_args()
    sections = ("grad_norm", "weight_norm", "update_ratio")
    layers = {f"{section}/{layer}/weight": 0.5 for section in sections for layer in range(args.layers)}
    with tempfile.TemporaryDirectory() as folder, gradwatch.start(db=Path(folder) / "runs.db") as run:
        began, step = time.monotonic(), 0
        while (elapsed := time.monotonic() - began) < args.seconds:
            while step < elapsed * args.steps_per_second:
                loss = (0.1 + 2 * math.exp(-step / 2000)) * random.lognormvariate(0, 0.2)
                run.log({"train/loss": loss, "grad_norm/total": loss, "optim/lr": 1e-3}, step)
                if step % 50 == 0:
                    run.log(layers, step)
                step += 1
            time.sleep(0.005)
        print(f"{step:,} steps, {len(layers) + 3:,} series: {checker_seconds() / elapsed:.2%} of a core")


if __name__ == "__main__":
    main()
