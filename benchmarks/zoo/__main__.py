"""python -m benchmarks.zoo train torch|keras, and then: python -m benchmarks.zoo score."""

import argparse
import os

from .cases import FRAMEWORKS

SEEDS = {"tuning": (0, 1, 2, 3), "reported": (4, 5)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.zoo")
    commands = parser.add_subparsers(dest="command", required=True)
    training = commands.add_parser("train", help="train one framework's cases")
    training.add_argument("framework", choices=FRAMEWORKS)
    training.add_argument("--jobs", type=int, default=1, help="cases at a time")
    scoring = commands.add_parser("score", help="print the table, with its misses")
    for command in (training, scoring):
        command.add_argument("--db", default="build/zoo.db")
        command.add_argument("--seeds", type=int, nargs="+", default=SEEDS["reported"])
        command.add_argument("--only", default="", metavar="REGEX", help="only the cases with such a name")
    args = parser.parse_args()
    if args.command == "train":
        from .training import train

        for variable in ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"):
            os.environ.setdefault(variable, "1")
        train(args.framework, args.seeds, args.db, args.only, args.jobs)
    else:
        from .scoring import score

        print(score(args.db, args.seeds, args.only))


main()
