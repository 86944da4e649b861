"""Finds lines of the user's own source: the running one, and those that made things before `watch`."""

import ast
import inspect
import linecache
import os
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from functools import cache, cached_property, lru_cache
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from ...core.own_files import is_installed_apart
from ...core.program_evidence import Line
from ..recording.recorder import Recorder

_LIBRARIES = (sysconfig.get_path("stdlib") + os.sep, "<frozen", "<eval_with_key>")
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]|__autograph_generated")
_MOST_FILES = 100
_MOST_LINES, _MOST_IMPORTED_LINES = 5000, 1000  # that one search parses
_SCOPES, _LEAVES = (ast.FunctionDef, ast.ClassDef), (ast.Name, ast.Constant, ast.expr_context)
_LONGEST_TEXT = 200


def is_users(filename: str, module: Mapping[str, Any]) -> bool:
    """Whether code from this file, with these globals, is the user's own. The demo's counts as such."""
    name = str(module.get("__name__"))
    if name.startswith("gradwatch."):
        return name.startswith("gradwatch.cli.demo_runs")
    return _is_outside_libraries(filename)


@cache
def _is_outside_libraries(filename: str) -> bool:
    return not (
        filename.startswith(_LIBRARIES) or _INSTALLED.search(filename) or is_installed_apart(filename)
    )


def users_frames(frame: FrameType | None = None) -> Iterator[FrameType]:
    """The user's frames that lead to `frame`, or else to the caller, innermost first."""
    frame = frame or inspect.currentframe()
    while frame:
        if is_users(frame.f_code.co_filename, frame.f_globals):
            yield frame
        frame = frame.f_back


class Place(NamedTuple):
    file: str
    number: int


def running_place(frame: FrameType | None = None) -> Place | None:
    """The user's innermost line that leads to `frame`, or else to the caller."""
    return next((Place(f.f_code.co_filename, f.f_lineno) for f in users_frames(frame)), None)


class Found(NamedTuple):
    """A call or an assignment in the source."""

    file: str
    node: ast.Call | ast.Assign | ast.AnnAssign
    scopes: tuple[str, ...]  # the classes and functions around it, outermost first

    @property
    def place(self) -> Place:
        return Place(self.file, self.node.lineno)

    @property
    def text(self) -> str:
        return ast.unparse(self.node)


class Source:
    """The user's files, as seen from where this is made. It keeps no frame.

    Where several lines fit equally well it gives none, since a wrong line is worse than none.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._running = [(f.f_code.co_filename, f.f_code.co_name) for f in users_frames()]
        self._texts: dict[str, str] = {}
        self._lines: dict[Place, Line] = {}

    def line(self, place: Place | None) -> Line | None:
        if place is not None and place not in self._lines:
            self._lines[place] = self._read(place)
        return None if place is None else self._lines[place]

    def _read(self, place: Place) -> Line:
        text = self._recorder.mask(linecache.getline(*place).strip())[:_LONGEST_TEXT]
        path = place.file if place.file.startswith("<") else Path(place.file).absolute()
        return Line(at=f"{path}:{place.number}", text=text if text and self._recorder.keeps_source else None)

    def call(
        self, name: str, where: Callable[[Found], object] | None = None, inside: type | None = None
    ) -> Line | None:
        """The one call of a function, method or class whose last name matches the pattern `name`."""
        return self.only(self.calls(name, where, inside))

    def only(self, found: list[Found]) -> Line | None:
        places = {each.place for each in found}
        return self.line(places.pop()) if len(places) == 1 else None

    def calls(
        self, name: str, where: Callable[[Found], object] | None = None, inside: type | None = None
    ) -> list[Found]:
        """The nearest such calls, in their order: those of the class `inside`, else of the running code."""
        return self._nearest(name, lambda f: isinstance(f.node, ast.Call) and (not where or where(f)), inside)

    def assignments(
        self, name: str, where: Callable[[Found], object] | None = None, inside: type | None = None
    ) -> list[Found]:
        """The nearest assignments to a variable or attribute whose last name matches the pattern `name`."""
        return self._nearest(
            name, lambda f: not isinstance(f.node, ast.Call) and (not where or where(f)), inside
        )

    def argument(self, found: Found, keyword: str) -> Line | None:
        """The line of a keyword argument in a call of several lines, or else the call's first."""
        given = (
            each for each in getattr(found.node, "keywords", ()) if re.fullmatch(keyword, each.arg or "")
        )
        return self.line(next((Place(found.file, each.lineno) for each in given), found.place))

    def _nearest(self, name: str, wanted: Callable[[Found], object], inside: type | None) -> list[Found]:
        mention = re.compile(rf"\b(?:{name})\(")
        running_files = list(dict.fromkeys(file for file, _ in self._running))

        def search(files: list[str], most_lines: int = _MOST_LINES) -> list[Found]:
            texts = {file: text for file in files if mention.search(_names_in(text := self._text(file)))}
            # Searching only some of the files could make one of several lines look like the only one.
            if sum(text.count("\n") for text in texts.values()) > most_lines:
                return []
            by_name = (each for file, text in texts.items() for each in _statements(file, text).items())
            found = (each for last, alike in by_name if mention.fullmatch(f"{last}(") for each in alike)
            return sorted(
                filter(wanted, found), key=lambda f: (files.index(f.file), f.node.lineno, f.node.col_offset)
            )

        for kind in inside.__mro__ if inside else ():
            if found := [each for each in search(_files_of(kind)) if kind.__name__ in each.scopes]:
                return found
        near = search(running_files)
        for file, function in self._running:
            if found := [
                f for f in near if f.file == file and (*f.scopes, "<module>")[-1 - bool(f.scopes)] == function
            ]:
                return found
        return near or search([f for f in self._imported if f not in running_files], _MOST_IMPORTED_LINES)

    @cached_property
    def _imported(self) -> list[str]:
        loaded = sys.modules.copy()
        # Thousands of modules belong to a few libraries, which their top packages tell.
        libraries = {name for name, module in loaded.items() if "." not in name and _is_library(module)}
        libraries.discard("gradwatch")  # for the demo
        others = (module for name, module in loaded.items() if name.partition(".")[0] not in libraries)
        files = (_file_of(module) for module in others if not _is_library(module))
        return [file for file in files if file.endswith(".py")][:_MOST_FILES]

    def _text(self, file: str) -> str:
        if file not in self._texts:
            self._texts[file] = "".join(linecache.getlines(file))
        return self._texts[file]


def _file_of(module: object) -> str:
    return str(vars(module).get("__file__") or "") if type(module) is ModuleType else ""


def _is_library(module: object) -> bool:
    return bool(file := _file_of(module)) and not is_users(file, vars(module))


def _files_of(kind: type) -> list[str]:
    methods = [value for value in vars(kind).values() if inspect.isfunction(value)]
    own = (m.__code__.co_filename for m in methods if is_users(m.__code__.co_filename, m.__globals__))
    return list(dict.fromkeys(own))


@lru_cache(maxsize=2 * _MOST_FILES)
def _names_in(text: str) -> str:
    """Each name that may be called or assigned, once, as `name(`: far quicker to search than the text."""
    return "".join(f"{name}(\n" for name in set(re.findall(r"\b(\w+)\s*[(=:]", text)))


@lru_cache(maxsize=16)
def _statements(file: str, text: str) -> dict[str, list[Found]]:
    """The file's calls and assignments, by their last names."""
    found: dict[str, list[Found]] = {}
    try:
        queue: list[tuple[ast.AST, tuple[str, ...]]] = [(ast.parse(text), ())]
    except SyntaxError:  # the file has been edited since it was loaded
        return found
    for node, scopes in queue:
        if isinstance(node, ast.Call):
            found.setdefault(_last_name(node.func), []).append(Found(file, node, scopes))
        elif isinstance(node, (ast.Assign, ast.AnnAssign)):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            found.setdefault(_last_name(target), []).append(Found(file, node, scopes))
        inner = (*scopes, node.name) if isinstance(node, _SCOPES) else scopes
        queue += [(child, inner) for child in ast.iter_child_nodes(node) if not isinstance(child, _LEAVES)]
    return found


def _last_name(node: ast.expr) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""
