"""Plotly's script, set up to start quickly. A bundle of another shape passes through each step unchanged."""

import re

_REGISTRATION = re.compile(rb"\.register\(\[((?:[\w$]+\(\),){20,}[\w$]+\(\))\]\)")
# `scatter` is part of Plotly's core, and `heatmap` comes early in the list.
_UP_TO_HEATMAP = (
    b'.register(((all) => all.slice(0, all.findIndex((load) => load().name === "heatmap") + 1))([%s])'
    b".map((load) => load()))"
)
_OPENING = b'this, () => {\n"use strict";var Plotly=(()=>{'
_EAGER_OPENING = b'this, (function () {\n"use strict";var Plotly=(function(){'
_CLOSING = b"return Plotly;\n}));"


def quickened(bundle: bytes) -> bytes:
    return _compiled_at_once(_with_fewer_traces(bundle))


def _with_fewer_traces(bundle: bytes) -> bytes:
    """Each module runs when first asked for, and the maps and 3D plots would take longest."""
    found = _REGISTRATION.match(bundle, max(0, bundle.rfind(b".register([")))
    if found is None:
        return bundle
    return bundle[: found.start()] + _UP_TO_HEATMAP % found[1].replace(b"()", b"") + bundle[found.end() :]


def _compiled_at_once(bundle: bytes) -> bytes:
    """Browsers compile a `(function` in the background, while it arrives. The bundle's own wrapper is
    put off until it is called, and then all 5 MB are parsed again on the page's thread."""
    if _OPENING not in bundle[:1000] or not bundle.rstrip().endswith(_CLOSING):
        return bundle
    return bundle.replace(_OPENING, _EAGER_OPENING, 1).rstrip().removesuffix(b";") + b");"
