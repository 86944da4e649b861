"""The package's shape: its import arrows, what it loads, and what its wheel holds."""

import ast
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support.programs import run_program

ROOT = Path(__file__).parent.parent
ARROWS = {
    "db": set(),
    "analysis": set(),
    "formats": {"db"},
    "trackers": {"db", "analysis", "formats"},
    "api": {"db", "analysis", "formats"},
    "app": {"api"},
    "cli": {"api", "app"},
}
# The package's front door names everything, lazily.
ENTRY_POINTS = {"api/__init__.py", "api/__main__.py"}


def installed_name(path):
    parts = path.relative_to(ROOT).parts
    return ("gradwatch", *(parts[1:] if parts[0] == "api" else parts))


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = installed_name(path)[: -node.level] if node.level else ()
            module = tuple(node.module.split(".")) if node.module else ()
            yield from ((*base, *module, alias.name) for alias in node.names)


def sources(folder):
    return [
        path
        for path in (ROOT / folder).rglob("*.py")
        if path.relative_to(ROOT).as_posix() not in ENTRY_POINTS
    ]


@pytest.mark.parametrize("folder", ARROWS)
def test_imports_follow_the_arrows(folder):
    wrong = []
    for path in sources(folder):
        for package, *rest in imports_of(path):
            if package == "gradwatch" and rest[:1] != ["errors"]:
                target = rest[0] if rest and rest[0] in ARROWS else "api"
                if target not in {folder, *ARROWS[folder]}:
                    wrong.append(f"{path.relative_to(ROOT)} imports {'.'.join(rest)}")
    assert sources(folder)
    assert wrong == []


def test_only_db_speaks_sql():
    speakers = {
        folder
        for folder in ARROWS
        for path in sources(folder)
        for package, *_ in imports_of(path)
        if package in ("sqlalchemy", "sqlite3", "alembic", "psycopg")
    }
    assert speakers == {"db"}


@pytest.mark.parametrize("mirrored", [False, True])
def test_a_tracked_run_loads_no_dashboard_and_no_framework(tmp_path, mirrored):
    result = run_program(
        """
        assert "numpy" not in sys.modules
        import numpy as np
        with gradwatch.start(tensorboard=sys.argv[1] or None) as run:
            run.log({"train/loss": 1.0})
            with run.validation("multiclass") as val:
                val.update(np.eye(3) * 5, np.arange(3))
        print(*{name.partition(".")[0] for name in sys.modules})
        """,
        tmp_path / "events" if mirrored else "",
    )
    loaded = set(result.stdout.split())
    heavy = {"streamlit", "plotly", "pandas", "scipy", "torch", "tensorflow", "keras", "alembic"}
    assert "sqlalchemy" in loaded, result.stderr
    assert loaded & (heavy if mirrored else heavy | {"tensorboard"}) == set()


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    for name in ARROWS:
        shutil.copytree(ROOT / name, folder / "source" / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder / "source")
    build = [
        sys.executable,
        "-m",
        "build",
        "--wheel",
        "--no-isolation",
        "--outdir",
        folder,
        folder / "source",
    ]
    subprocess.run(build, check=True, capture_output=True, cwd=folder)
    (path,) = folder.glob("*.whl")
    return path


def test_the_wheel_holds_every_source_file_and_asset(wheel):
    files = [path for folder in ARROWS for path in (ROOT / folder).rglob("*") if path.is_file()]
    expected = {"/".join(installed_name(path)) for path in files if "__pycache__" not in path.parts}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


def test_the_wheel_works_outside_the_checkout(wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    result = run_program(
        """
        import sqlalchemy
        from gradwatch.cli import main
        from gradwatch.db.engine.upgrading import migrate
        with sqlalchemy.create_engine("sqlite:///" + os.environ["GRADWATCH_DB"]).begin() as connection:
            migrate(connection)
        gradwatch.start(name="from the wheel").finish()
        main(["runs"])
        ours = [module.__file__ for name, module in sys.modules.items() if name.startswith("gradwatch")]
        assert all(file.startswith(os.getcwd()) for file in ours), ours
        """,
        cwd=tmp_path,
    )
    assert (result.returncode, "from the wheel" in result.stdout) == (0, True), result.stderr
