"""What a run records about where it came from: command, code, versions, machine and job."""

import contextlib
import hashlib
import os
import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from ...core.secrets import mask_arguments
from ..distributed.job import find_job
from ..hardware.gpu import describe_gpus
from ..hardware.memory_limit import memory_limit

_GIT_SECONDS = 2.0
_SOURCES = tuple(f":(top)*.{suffix}" for suffix in ("py", "pyx", "c", "cc", "cpp", "cu", "h"))
_SETS_SEED = re.compile(r"""[+-]?\s*[\w."']*seed\w*["']?\s*(:\s*int\s*)?[=:(]\s*\d+\)?,?\s*(#.*)?""", re.I)
_FRAMEWORKS = ("torch", "tensorflow", "keras", "jax")
_LIBRARIES = ("numpy", "lightning", "pytorch_lightning", "transformers", "accelerate", "deepspeed")
_JOB_VARIABLES = {
    "SLURM_JOB_ID": "slurm",
    "PBS_JOBID": "pbs",
    "LSB_JOBID": "lsf",
    "FLUX_JOB_ID": "flux",
    "AWS_BATCH_JOB_ID": "aws-batch",
    "TRAINING_JOB_NAME": "sagemaker",
    "CLOUD_ML_JOB_ID": "vertex-ai",
    "AZUREML_RUN_ID": "azure-ml",
}


def describe_environment(script: str | Path | None = None) -> dict[str, Any]:
    """Describe this process as JSON values. Whatever cannot be found out is left out.

    `script` stands in for the running one.
    """
    parts: dict[str, Callable[[], Any]] = {
        "command": _command,
        "directory": os.getcwd,
        "host": platform.node,
        "platform": lambda: f"{platform.system()} {platform.release()} {platform.machine()}",
        "python": platform.python_version,
        "git": lambda: _git(script),
        "versions": _versions,
        "hardware": _hardware,
        "scheduler": _scheduler,
        "world_size": lambda: job.size if (job := find_job()) else None,
    }
    found = {}
    for key, describe in parts.items():
        # A deleted working directory or a sandbox without /proc must not cost the other parts.
        with contextlib.suppress(OSError, psutil.Error):
            if value := describe():
                found[key] = value
    return found


def _command() -> str:
    # `orig_argv` keeps `-m package` and the interpreter's options, which `argv` has lost.
    arguments = list(sys.orig_argv or sys.argv)
    if "-c" in arguments[: len(arguments) - len(sys.argv) + 1] and sys.argv[0] == "-c":
        arguments[-len(sys.argv)] = "..."  # a whole program, with whatever secrets it spells out
    return command_text(arguments)


def command_text(arguments: Sequence[str]) -> str:
    # Bytes that are not UTF-8 arrive as lone surrogates, which no database stores.
    return shlex.join(mask_arguments(arguments)).encode(errors="replace").decode()


def _git(script: str | Path | None) -> dict[str, Any] | None:
    """Ask about the script's repository; for a notebook or an installed launcher, the working directory's."""
    script = getattr(sys.modules.get("__main__"), "__file__", None) if script is None else script
    folders = [Path.cwd()]
    if script and not {"site-packages", "dist-packages", "bin"} & set(Path(script).parts[-4:]):
        folders.insert(0, Path(script).absolute().parent)
    for folder in folders:
        if any((parent / ".git").exists() for parent in (folder, *folder.parents)):
            return _ask_git(folder)
    return None


def _ask_git(folder: Path) -> dict[str, Any] | None:
    try:
        # Untracked files do not count: the run's own database and checkpoints would make every run dirty.
        lines = _run_git(folder, "status", "--porcelain=v2", "--branch", "--no-ahead-behind", "-uno")
    except subprocess.TimeoutExpired:
        # A huge or remote work tree. The commit alone is quick, and `dirty` stays unknown.
        with contextlib.suppress(subprocess.TimeoutExpired):
            return next(({"commit": line} for line in _run_git(folder, "rev-parse", "HEAD")), None)
        return None
    headers = dict(line[2:].split(" ", 1) for line in lines if line.startswith("# "))
    if headers.get("branch.oid", "(initial)") == "(initial)":
        return None
    git = {"commit": headers["branch.oid"], "dirty": any(not line.startswith("#") for line in lines)}
    if headers["branch.head"] != "(detached)":
        git["branch"] = headers["branch.head"]
    with contextlib.suppress(subprocess.TimeoutExpired):
        if git["dirty"] and (changes := _changes(folder)):
            git["changes"] = changes
    return git


def _changes(folder: Path) -> str | None:
    """A digest of the uncommitted changes to source files, so that two edits of one commit are told apart.

    A line that only sets a seed is left out: runs between which it was edited are still seeds of one program.
    """
    options = ("-U0", "--no-color", "--no-ext-diff", "--no-textconv", "--no-prefix", "--no-renames")
    kept, file, place = [], "", ""
    for line in _run_git(folder, "diff", *options, "HEAD", "--", *_SOURCES):
        if line.startswith("diff "):
            file, place = line, ""
        elif line.startswith("@@"):
            place = file + line.split()[1]
        elif place and not _SETS_SEED.fullmatch(line):
            kept.append(place + line)
    return hashlib.sha256("\n".join(kept).encode()).hexdigest()[:12] if kept else None


def _run_git(folder: Path, *arguments: str) -> list[str]:
    done = subprocess.run(
        ["git", "--no-optional-locks", *arguments],  # never in the way of the user's own git command
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_GIT_SECONDS,
        check=False,
    )
    return done.stdout.decode(errors="replace").splitlines() if done.returncode == 0 else []


def _versions() -> dict[str, str]:
    """Give the versions in use. Before any framework is imported, the installed ones stand in."""
    versions = {}
    for name in (*_FRAMEWORKS, *_LIBRARIES):
        if version := getattr(sys.modules.get(name), "__version__", None):
            versions[name] = str(version)
    installed = () if versions.keys() & set(_FRAMEWORKS) else _FRAMEWORKS
    for name in ("gradwatch", *installed):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    if cuda := getattr(sys.modules.get("torch.version"), "cuda", None):
        versions["cuda"] = str(cuda)
    return versions


def _hardware() -> dict[str, Any]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return {"cpu": _processor(), "cores": cores, "memory": memory_limit(), **describe_gpus()}


def _processor() -> str:
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open(errors="replace") as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()


def _scheduler() -> dict[str, str] | None:
    for variable, name in _JOB_VARIABLES.items():
        if job_id := os.environ.get(variable):
            task = os.environ.get("SLURM_ARRAY_TASK_ID")
            return {"name": name, "job_id": job_id} | ({"array_task": task} if task else {})
    return None
