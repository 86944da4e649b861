"""The dashboard: `server/` answers, `pages/` lays out pages, and `static/` is for the browser."""

from pathlib import Path

STATIC = Path(__file__).with_name("static")
MAX_RUNS = 100  # in one chart
