"""Plotly's script, set up to start only the kinds of trace that the dashboard draws."""

import re

_REGISTRATION = re.compile(rb"\.register\(\[((?:[\w$]+\(\),){20,}[\w$]+\(\))\]\)")
# `scatter` is part of Plotly's core, and `heatmap` comes early in the list.
_UP_TO_HEATMAP = (
    b'.register(((all) => all.slice(0, all.findIndex((load) => load().name === "heatmap") + 1))([%s])'
    b".map((load) => load()))"
)


def trimmed(bundle: bytes) -> bytes:
    """Starting the maps and 3D plots would be the longest part of a first page load.

    Each module of the bundle runs when first asked for. A bundle of another shape is returned as it is.
    """
    found = _REGISTRATION.match(bundle, max(0, bundle.rfind(b".register([")))
    if found is None:
        return bundle
    return bundle[: found.start()] + _UP_TO_HEATMAP % found[1].replace(b"()", b"") + bundle[found.end() :]
