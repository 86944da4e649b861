"""HTML in which users' text stays text: every string is escaped unless it is already `Markup`.

Streamlit reads labels, toasts and `st.markdown` as Markdown, so no name, tag or message goes to those.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from urllib.parse import urlencode

from markupsafe import Markup, escape

from ....api.views.names import short_names

Content = str | Iterable["Content"] | None


def join(*children: Content) -> Markup:
    """Several pieces as one."""
    return Markup("").join(
        child if isinstance(child, str) else join(*child) for child in children if child is not None
    )


def tag(selector: str, *children: Content, **attributes: object) -> Markup:
    """An element. `selector` is a tag with classes, as in `td.number`; classes get the prefix `gw-`."""
    name, *classes = selector.split(".")
    named = {"class": " ".join(f"gw-{each}" for each in classes if each) or None, **attributes}
    pairs = (
        f' {key.replace("_", "-")}="{escape(value)}"' for key, value in named.items() if value is not None
    )
    closing = "" if name in ("input", "img") else f"</{name}>"
    return Markup(f"<{name}{''.join(pairs)}>{join(*children)}{closing}")


def address(page: str, /, **parameters: object) -> str:
    """A relative address. With no `page`, a click changes these parameters and keeps the others."""
    given = {key: value for key, value in parameters.items() if value is not None}
    return f"{page}?{urlencode(given, doseq=True, safe=',/:', errors='backslashreplace')}"


def link(href: str, *children: Content, title: str | None = None) -> Markup:
    """A link that opens within the running app."""
    return tag("a.link", *children, href=href, title=title)


def heading(title: str, note: str = "") -> Markup:
    return tag("h2.heading", title, tag("small", note))


def prose(text: str) -> Markup:
    """Findings put names between backticks."""
    return join(tag("code", part) if index % 2 else part for index, part in enumerate(text.split("`")))


def notices(messages: Iterable[str]) -> Markup:
    return join(tag("p.notice", message) for message in messages)


def empty(*message: Content) -> Markup:
    """Says why there is nothing to show."""
    return tag("p.empty", *message)


def tiles(items: Iterable[tuple[str, str, str]]) -> Markup:
    """Headline numbers, each as label, value and detail."""
    panels = (tag("div.panel", tag("small", a), tag("b", b), tag("small", c)) for a, b, c in items)
    return tag("div.tiles", panels)


def bar(share: float, tone: str = "") -> Markup:
    return tag(f"span.bar.{tone}", tag("i", style=f"width:{share:.1%}"))


def table(
    header: Sequence[Content], rows: Iterable[Sequence[Content]], styles: Sequence[str] = (), *, name: str
) -> Markup:
    """A table. `styles` holds a class for each column, and its last entry goes for the remaining ones."""

    def row(cell: str, items: Sequence[Content]) -> Markup:
        classes = [*styles, *[styles[-1] if styles else ""] * len(items)]
        return tag("tr", (tag(f"{cell}.{style}", item) for style, item in zip(classes, items, strict=False)))

    body = tag("tbody", (row("td", items) for items in rows))
    head = tag("thead", row("th", header)) if header else None
    return tag("div.scroll", tag("table.table", head, body, aria_label=name))


def select(
    label: str,
    parameter: str,
    options: Mapping[str, str],
    chosen: str,
    *,
    most: int = 500,
    clears: str | None = None,
) -> Markup:
    """A menu that sets one parameter of the address. `options` maps values to their labels.

    `clears` names the parameters, with spaces between them, that were about the previous choice.
    """
    values = list(dict.fromkeys([*islice(options, most), *([chosen] if chosen in options else [])]))
    labels = short_names([options[value] for value in values], 60)
    entries = [
        tag("option", text, value=value, selected="" if value == chosen else None)
        for value, text in zip(values, labels, strict=True)
    ]
    if len(options) > len(values):
        entries.append(tag("option", f"{len(values):,} of {len(options):,} are listed", disabled=""))
    menu = tag("select.select.wide", entries, data_parameter=parameter, data_clears=clears, aria_label=label)
    return tag("label.field", tag("span", label), menu, data_key=parameter)


def first_of(shown: int, total: int, noun: str) -> str:
    """The note on a list that is cut short. Empty if it is whole."""
    return f"the first {shown:,} of {total:,} {noun}" if total > shown else ""


def controls(*fields: Content) -> Markup:
    return tag("div.toolbar-row", *fields)
