"""Finds the user's own Python files among those that the process has imported."""

import os
import sys
import sysconfig
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType

_OURS = ("gradwatch", "sitecustomize")
_LIBRARY_FOLDERS = frozenset({"site-packages", "dist-packages"})
_INTERPRETERS = (sysconfig.get_path("stdlib") + os.sep, sysconfig.get_path("scripts") + os.sep, "<")

# A framework has thousands of modules, at which each run of a sweep would otherwise look again.
_library_modules: dict[str, ModuleType] = {}


class OwnFiles:
    """Paths are relative to the script's repository, or else to its folder, wherever it was started from."""

    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._modules = 0
        self._paths: set[str] = set()
        self._start = Path()
        with suppress(OSError):  # it may have been deleted
            self._start = Path.cwd()
        self._root: Path | None = None

    def new(self) -> dict[str, str]:
        """Those not given before, the script first: each one's place on the disk, by its relative path."""
        found: dict[str, str] = {}
        before, self._modules = self._modules, len(sys.modules)
        if before == self._modules:
            return found
        loaded = sys.modules.copy().items()
        others = [(name, module) for name, module in loaded if _library_modules.get(name) is not module]
        for name, module in sorted(others, key=lambda item: item[0] != "__main__"):
            if name in self._seen or not issubclass(type(module), ModuleType):
                continue
            # Past any `__getattribute__`, by which a lazy module would load itself.
            file = object.__getattribute__(module, "__dict__").get("__file__")
            if isinstance(file, str):
                self._seen.add(name)
                if name.partition(".")[0] in _OURS or not _is_outside_libraries(file):
                    if name != "__main__":  # a debugger runs the user's script in its own module
                        _library_modules[name] = module
                elif (path := self._path_of(name, file)) and path not in self._paths:
                    self._paths.add(path)
                    found[path] = file
        return found

    def _path_of(self, name: str, file: str) -> str | None:
        place = Path(file).resolve()
        if name in ("__main__", "__mp_main__"):
            module = sys.modules[name]
            self._root = self._root or root_of(self._start if module.__spec__ else place.parent)
        elif place.suffix != ".py":
            return None
        self._root = self._root or root_of(self._start)
        folder = place.parents[min(name.count(".") + (place.name == "__init__.py"), len(place.parents) - 1)]
        if name != "__main__" and folder != self._root and _holds_distributions(folder):
            return None
        with suppress(ValueError):
            return place.relative_to(self._root).as_posix()
        # Elsewhere it goes by its module's name. A file that a compiler has generated does not match that.
        path = name.replace(".", "/") + ("/__init__.py" if place.name == "__init__.py" else ".py")
        return path if place.as_posix().endswith(f"/{path}") and not name.startswith("_") else None


def is_installed_apart(file: str) -> bool:
    """Whether `pip install --target` has put it there. A folder that holds the program too is the user's."""
    with suppress(OSError, TypeError):
        folders = _package_folders(tuple(sys.path))
        return bool(folders) and not folders.isdisjoint(Path(file).resolve().parents)
    return False


@cache
def _package_folders(entries: tuple[str, ...]) -> frozenset[Path]:
    """Those of `sys.path` that hold installed packages, other than the usual ones."""
    program = getattr(sys.modules.get("__main__"), "__file__", None) or "."
    own = {Path.cwd(), *Path(program).resolve().parents}
    folders = {Path(entry).resolve() for entry in entries if _is_outside_libraries(f"{entry}{os.sep}")}
    return frozenset(filter(_holds_distributions, folders - own))


@cache
def _holds_distributions(folder: Path) -> bool:
    """As one that `pip install --target` has filled does."""
    return any(folder.glob("*.dist-info"))


def root_of(folder: Path) -> Path:
    folder = folder.resolve()
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)


def _is_outside_libraries(file: str) -> bool:
    return not file.startswith(_INTERPRETERS) and _LIBRARY_FOLDERS.isdisjoint(file.split(os.sep))  # noqa: PTH206
