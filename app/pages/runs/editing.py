"""Renaming, tagging, annotating and deleting runs. A read-only database refuses these itself."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import streamlit as st

from ....api.runs.run_view import RunView
from ....core.errors import GradwatchError
from ....core.wording import listed, plural, shorten
from ...cached_reader import CachedReader
from ..common import badges
from ..common.elements import html
from ..common.markup import first_of, notices, tag

MOST_LISTED = 50

Fields = dict[str, str]


def edit_buttons(reader: CachedReader, runs: Sequence[RunView]) -> None:
    """Edit and Delete for the ticked runs."""
    if reader.database.read_only:
        return
    # A form keeps its text while its key stays, so the key must not follow what is stored.
    key = f"{st.session_state.get('epoch', 0)}-{hash(tuple(runs))}"
    if st.session_state.get("form", {}).get("key") != key:
        st.session_state.form = {"key": key, "opened": _fields(runs), "shared": _shared_tags(runs)}
    form = st.session_state.form
    with (
        st.popover("Edit", disabled=not runs, key=f"edit-{key}"),
        st.form(f"form-{key}", border=False, width=340),
    ):
        labels = {"name": "Name", "tags": "Tags, separated by commas", "group": "Group", "notes": "Notes"}
        for field, value in form["opened"].items():
            (st.text_area if field == "notes" else st.text_input)(labels[field], value, key=f"{field}-{key}")
        st.form_submit_button("Save", on_click=_attempt, args=(reader, lambda: _save(runs, form), form))
        if form.get("problem"):
            html(notices([form["problem"]]))
    with st.popover("Delete", disabled=not runs, key=f"delete-{key}"):
        items = (tag("li", run.name, " ", badges.status(run)) for run in runs)
        html(
            tag("ul.symptoms.to-delete", items),
            tag("small", "Deleted runs can be restored for a day."),
            key="to-delete",
        )
        delete = (reader, lambda: _trash(reader, runs))
        st.button(f"Delete {plural(len(runs), 'run')}", type="primary", on_click=_attempt, args=delete)


def ticked_bar(ticked: Sequence[RunView], shown: Sequence[RunView]) -> None:
    """Names the ticked runs that the filter or the page hides."""
    if hidden := [shorten(run.name, 40) for run in ticked if run not in shown]:
        with st.container(horizontal=True, vertical_alignment="center"):
            with st.container(width="content"):
                html(tag("span", f"Also ticked: {listed(hidden, 5)}."))
            st.button("Untick all", on_click=_untick)


def undo_bar(reader: CachedReader) -> None:
    """Says what went wrong in the last deletion, or offers to take it back."""
    state = st.session_state.setdefault("deletion", {})
    if state.get("project") != st.session_state.project:
        state.clear()
    if state.get("problem"):
        html(notices([state["problem"]]))
    if runs := [run for run in state.get("runs", ()) if run in reader.trashed()]:
        with st.container(horizontal=True, vertical_alignment="center"):
            with st.container(width="content"):
                html(tag("span", f"Deleted {listed([shorten(run.name, 40) for run in runs], 5)}."))
            st.button("Undo", on_click=_attempt, args=(reader, lambda: reader.database.restore(*runs)))


def trash_list(reader: CachedReader, runs: Sequence[RunView]) -> None:
    """A project's deleted runs, any of which can be brought back."""
    if not runs:
        return
    with st.container(key="trash"), st.expander(f"Deleted runs ({len(runs):,})", key="deleted"):
        if not reader.database.read_only:
            restore_all = (reader, lambda: reader.database.restore(*runs))
            st.button("Restore all", on_click=_attempt, args=restore_all)
        for run in runs[::-1][:MOST_LISTED]:
            with st.container(horizontal=True, vertical_alignment="center"):
                if not reader.database.read_only:
                    restore = (reader, partial(reader.database.restore, run))
                    st.button("Restore", key=f"restore-{run.id}", on_click=_attempt, args=restore)
                html(run.name, " ", tag("small", f"{run.id}, started {badges.moment(run.created)}"))
        if cut := first_of(MOST_LISTED, len(runs), "runs"):
            html(tag("small", f"These are {cut}. ", tag("code", "gradwatch runs --deleted"), " lists all."))


def _fields(runs: Sequence[RunView]) -> Fields:
    """What the form starts with. Several runs have no one name and no one note."""
    group = runs[0].group if len({run.group for run in runs}) == 1 else None
    shared = {"tags": ", ".join(_shared_tags(runs)), "group": group or ""}
    return {"name": runs[0].name, **shared, "notes": runs[0].notes} if len(runs) == 1 else shared


def _shared_tags(runs: Sequence[RunView]) -> list[str]:
    return [name for name in runs[0].tags if all(name in run.tags for run in runs)] if runs else []


def _untick() -> None:
    """This also closes the form."""
    st.session_state.epoch = st.session_state.get("epoch", 0) + 1


def _attempt(reader: CachedReader, edit: Callable[[], None], form: dict[str, Any] | None = None) -> None:
    """What goes wrong is said in the `form`, which stays open with its text, or else above the table."""
    state = st.session_state.setdefault("deletion", {}) if form is None else form
    state.update(problem=None, project=st.session_state.project)
    try:
        edit()
    except (GradwatchError, ValueError) as error:
        state["problem"] = str(error)
    else:
        _untick()
    reader.changed()


def _save(runs: Sequence[RunView], form: dict[str, Any]) -> None:
    """Change only what the user changed: the other fields may differ between runs, or have changed since."""
    typed = {field: st.session_state[f"{field}-{form['key']}"] for field in form["opened"]}
    changed = {field: text for field, text in typed.items() if text != form["opened"][field]}
    for run in runs:
        run.refresh()
        if "notes" in changed and run.notes not in (
            form.get("seen", form["opened"]["notes"]),
            changed["notes"],
        ):
            form["seen"] = run.notes
            raise GradwatchError(f"The notes were changed elsewhere. Save again to replace them: {run.notes}")
        if "tags" in changed:
            now = typed_tags(changed["tags"], form["shared"])
            removed = set(form["shared"]).difference(now)
            run.set_tags([*(name for name in run.tags if name not in removed), *now])
        if "name" in changed:
            run.rename(changed["name"])
        if "group" in changed:
            run.set_group(changed["group"].strip() or None)
        if "notes" in changed:
            run.annotate(changed["notes"])


def typed_tags(text: str, existing: Sequence[str]) -> list[str]:
    """Split at commas, but for those within a tag that was there already."""
    whole = [re.escape(name) for name in sorted(existing, key=len, reverse=True) if "," in name]
    found = re.findall(rf"\s*({'|'.join([*whole, '[^,]*'])})\s*(?:,|$)", text)
    return [name.strip() for name in found if name.strip()]


def _trash(reader: CachedReader, runs: Sequence[RunView]) -> None:
    reader.database.trash(*runs)
    st.session_state.deletion["runs"] = list(runs)
