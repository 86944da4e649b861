"""A run's Console and Code tabs: what it printed, its source files and its packages."""

import streamlit as st
from markupsafe import Markup

from ....api.compare.code_diff import lines_of
from ....api.runs.run_view import RunView
from ....core.wording import plural
from ..common import markup
from ..common.elements import chosen, html
from ..common.markup import address, heading, join, link, table, tag

LATEST_LINES = 1000


def console(run: RunView) -> None:
    lines = lines_of(run.console())
    if not lines:
        why = (
            "No output was recorded. It is kept for a script that is started with ",
            tag("code", "gradwatch run"),
        )
        return html(markup.empty(*why, "."))
    note = None
    if len(lines) > LATEST_LINES and st.query_params.get("lines") != "all":
        everything = link(address("", lines="all"), f"Show all {len(lines):,}.")
        note, lines = tag("p.muted", f"The last {LATEST_LINES:,} lines. ", everything), lines[-LATEST_LINES:]
    output = tag("pre.code.console", tag("span", "\n".join(lines)), tabindex=0, aria_label="Console")
    return html(note, output, key="console")


def code(run: RunView) -> None:
    left, right = st.columns((3, 1))
    with left:
        html(_source(run), key="source")
    with right:
        html(_packages(run), key="packages")


def _source(run: RunView) -> Markup:
    if not (files := run.code()):
        return markup.empty("No source was kept with this run.")
    command = str(run.attempts()[-1].environment.get("command", ""))
    path = chosen("file", files, next((each for each in files if each.rpartition("/")[2] in command), None))
    lines = lines_of(files[path])
    menu = markup.select("File", "file", {each: each for each in files}, path, most=len(files))
    about = tag("span.muted", f"{plural(len(lines), 'line')} · {plural(len(files), 'file')} kept")
    numbers = tag("span.line-numbers", "\n".join(map(str, range(1, len(lines) + 1))), aria_hidden="true")
    text = tag("pre.code.source", numbers, tag("span", "\n".join(lines)), tabindex=0, data_key=path)
    return join(markup.controls(menu, about), text)


def _packages(run: RunView) -> Markup:
    if not (packages := run.packages()):
        return join(heading("Packages"), tag("p.muted", "None were recorded."))
    listed = table((), map(list, packages.items()), ("", "wrap"), name="Packages")
    return join(heading("Packages", f"{len(packages):,} installed"), tag("div.packages", listed))
