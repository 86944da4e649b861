"""Lists the packages, which pyproject.toml cannot find by itself: each top-level folder is part of one."""

from pathlib import Path

from setuptools import setup

PARTS = ("analysis", "api", "app", "cli", "core", "db", "formats", "trackers")
folders = [file.parent for part in PARTS for file in sorted(Path(part).rglob("__init__.py"))]

setup(
    packages=["gradwatch", *(".".join(("gradwatch", *folder.parts)) for folder in folders)],
    package_dir={"gradwatch": "public", **{f"gradwatch.{part}": part for part in PARTS}},
)
