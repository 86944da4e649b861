"""The register of cases, and which variant of a case each seed trains."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeVar

import gradwatch

FRAMEWORKS = ("torch", "keras")
CLASSIFIERS = ("mlp", "conv", "recurrent", "transformer")
SUPERVISED = (*CLASSIFIERS, "language", "regression")
OPTIMIZERS = ("adam", "sgd", "adamw", "rmsprop")

F = TypeVar("F", bound=Callable[..., None])


@dataclass(frozen=True)
class Trial:
    """One training of one case."""

    run: gradwatch.Run
    seed: int
    architecture: str
    optimizer: str

    def expect(self, subject: str | None = None, steps: tuple[int, int] | None = None) -> None:
        """Say where the mistake is: how the finding's subject starts, or the steps that it may name."""
        self.run.config.update({"truth.subject": subject, "truth.steps": steps})


@dataclass(frozen=True)
class Case:
    name: str
    framework: str
    kind: str | None  # None for a healthy run
    train: Callable[[Trial], None]
    architectures: Sequence[str]
    optimizers: Sequence[str]

    def start(self, seed: int, db: str, **options: Any) -> Trial:
        """Seeds go through the architectures and optimizers in turn, so the halves differ in those too."""
        turn = zlib.crc32(self.name.encode()) + seed
        architecture = self.architectures[turn % len(self.architectures)]
        optimizer = self.optimizers[(turn + turn // len(self.architectures)) % len(self.optimizers)]
        config = {"case": self.name, "truth.kind": self.kind, "seed": seed}
        config |= {"framework": self.framework, "architecture": architecture, "optimizer": optimizer}
        run = gradwatch.start("zoo", name=self.run_name(seed), config=config, db=db, **options)
        return Trial(run, seed, architecture, optimizer)

    def run_name(self, seed: int) -> str:
        return f"{self.framework}-{self.name}-{seed}"


_CASES: dict[str, dict[str, Case]] = {framework: {} for framework in FRAMEWORKS}


def case(
    kind: str | None, architectures: Sequence[str] = SUPERVISED, optimizers: Sequence[str] = OPTIMIZERS
) -> Callable[[F], F]:
    """Register a function that makes a mistake of that kind, or with None trains well."""

    def register(train: F) -> F:
        framework = train.__module__.split(".")[-2].removesuffix("_cases")
        _CASES[framework][train.__name__] = Case(
            train.__name__, framework, kind, train, architectures, optimizers
        )
        return train

    return register


def cases_of(framework: str) -> dict[str, Case]:
    """Imports the framework."""
    for module in ("faults", "healthy", "games", "process"):
        import_module(f".{framework}_cases.{module}", __package__)
    return _CASES[framework]
