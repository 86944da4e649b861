"""Renaming, tagging, annotating and deleting runs. A read-only database refuses these itself."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import streamlit as st

from ..errors import GradwatchError
from ..run_view import RunView
from ..wording import plural, shorten
from .elements import html
from .markup import notices, tag
from .source import Source


def edit_buttons(source: Source, runs: Sequence[RunView]) -> None:
    """Edit and Delete for the ticked runs."""
    if source.database.read_only:
        return
    # A form keeps its text while its key stays: that typed for another run, or that since edited elsewhere.
    stored = tuple((run.id, run.name, run.group, run.notes, *run.tags) for run in runs)
    key = f"{st.session_state.get('epoch', 0)}-{hash(stored)}"
    with (
        st.popover("Edit", disabled=not runs, key=f"edit-{key}"),
        st.form(f"form-{key}", border=False, width=340),
    ):
        one = runs[0] if len(runs) == 1 else None
        shared = [name for name in runs[0].tags if all(name in run.tags for run in runs)] if runs else []
        group = runs[0].group if len({run.group for run in runs}) == 1 else None
        if one:
            st.text_input("Name", one.name, key=f"name-{key}")
        st.text_input("Tags, separated by commas", ", ".join(shared), key=f"tags-{key}")
        st.text_input("Group", group or "", key=f"group-{key}")
        if one:
            st.text_area("Notes", one.notes, key=f"notes-{key}")
        st.form_submit_button(
            "Save", on_click=_attempt, args=(source, lambda: _save(runs, key, shared, group))
        )
    st.button("Delete", disabled=not runs, on_click=_attempt, args=(source, lambda: _trash(source, runs)))


def undo_bar(source: Source) -> None:
    """Says what went wrong in the last edit, and offers to take back the last deletion."""
    if problem := st.session_state.get("edit_problem"):
        html(notices([problem]))
    if trashed := st.session_state.get("trashed"):
        what = shorten(trashed[0].name, 80) if len(trashed) == 1 else plural(len(trashed), "run")
        with st.container(horizontal=True, vertical_alignment="center"):
            with st.container(width="content"):
                html(tag("span", f"Deleted {what}."))
            st.button("Undo", on_click=_attempt, args=(source, lambda: _restore(source)))


def _attempt(source: Source, edit: Callable[[], None]) -> None:
    st.session_state.edit_problem = None
    try:
        edit()
    except (GradwatchError, ValueError) as error:
        st.session_state.edit_problem = str(error)
    else:
        st.session_state.epoch = st.session_state.get("epoch", 0) + 1  # unticks the rows and closes the form
    source.changed()


def _save(runs: Sequence[RunView], key: str, shared: Sequence[str], group: str | None) -> None:
    """Change only what the user changed: the other fields may differ between the runs."""
    form: dict[str, Any] = {
        field: st.session_state.get(f"{field}-{key}") for field in ("name", "tags", "group", "notes")
    }
    for run in runs:
        if form["name"] not in (None, run.name):
            run.rename(form["name"])
        if form["tags"] != ", ".join(shared):
            typed = typed_tags(form["tags"], shared)
            run.set_tags([*(name for name in run.tags if name not in shared), *typed])
        if form["group"] != (group or ""):
            run.set_group(form["group"].strip() or None)
        if form["notes"] not in (None, run.notes):
            run.annotate(form["notes"])


def typed_tags(text: str, existing: Sequence[str]) -> list[str]:
    """Split at commas, but for those within a tag that was there already."""
    whole = [re.escape(name) for name in sorted(existing, key=len, reverse=True) if "," in name]
    found = re.findall(rf"\s*({'|'.join([*whole, '[^,]*'])})\s*(?:,|$)", text)
    return [name.strip() for name in found if name.strip()]


def _trash(source: Source, runs: Sequence[RunView]) -> None:
    source.database.trash(*runs)
    st.session_state.trashed = list(runs)


def _restore(source: Source) -> None:
    source.database.restore(*st.session_state.get("trashed", []))
    st.session_state.trashed = []  # only now, so that Undo can be tried again if the database was locked
