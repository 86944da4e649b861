"""The runs' colours stay apart for colour-blind readers, and stand out from the card."""

import re
from itertools import combinations

import numpy as np
import pytest

from gradwatch.api.views.colours import COLOURS
from gradwatch.app import STATIC

# What is left of a linear RGB colour without the long-wave or the middle-wave cones.
VISION = {
    "normal": np.eye(3),
    "protanopia": np.array([[0.11238, 0.88762, 0], [0.11238, 0.88762, 0], [0.00401, -0.00401, 1]]),
    "deuteranopia": np.array([[0.29275, 0.70725, 0], [0.29275, 0.70725, 0], [-0.02234, 0.02234, 1]]),
}
TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
CSS = (STATIC / "styles" / "theme.css").read_text()


def lab(name, theme, vision):
    code = re.search(rf"--gw-{name}: light-dark\(#(\w+), #(\w+)\)", CSS)[theme]
    rgb = np.frombuffer(bytes.fromhex(code), np.uint8) / 255
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    xyz = TO_XYZ @ np.clip(VISION[vision] @ linear, 0, 1) / TO_XYZ.sum(axis=1)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])


@pytest.mark.parametrize("vision", VISION)
@pytest.mark.parametrize("theme", [1, 2], ids=["light", "dark"])
def test_every_two_colours_differ_clearly(theme, vision):
    colours = [lab(f"run-{index}", theme, vision) for index in range(COLOURS)]
    assert [
        (a, b) for a, b in combinations(range(COLOURS), 2) if np.linalg.norm(colours[a] - colours[b]) < 12
    ] == []
    assert min(abs(colour[0] - lab("card", theme, vision)[0]) for colour in colours) > 20
