"""A real dashboard in its own process, and a real Chromium to use it."""

import http.client
import json
import os
import shutil
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

import numpy as np
from playwright.sync_api import expect, sync_playwright

PATIENCE = 60  # seconds; only a failing test waits this long
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-pings",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


@contextmanager
def chromium(*preferred):
    found = filter(None, map(shutil.which, (*preferred, "chromium", "chromium-browser")))
    path = os.environ.get("GRADWATCH_CHROMIUM") or next(found, None)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


class Server:
    """`gradwatch ui` on a free port. Leaving the block fails if it printed a traceback."""

    def __init__(self, db, *flags, launcher=("-m", "gradwatch", "ui"), **options):
        self.db = db
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115 (closed on leaving the block)
        command = [
            sys.executable,
            *launcher,
            "--no-browser",
            "--port=0",
            *flags,
            *([f"--db={db}"] if db else []),
        ]
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=self._errors, text=True, **options
        )
        self.printed = next((line.split()[-1] for line in self.process.stdout if "http://" in line), None)
        assert self.printed, self.errors()
        self.port = urlsplit(self.printed).port
        self.url = f"http://127.0.0.1:{self.port}/"

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.terminate()
        self.process.communicate()
        errors = self.errors()
        self._errors.close()
        assert "Traceback" not in errors, errors

    def errors(self):
        self._errors.seek(0)
        return self._errors.read()

    def request(self, path, body=None, method=None, **headers):
        """Returns the response, with its bytes as `.body`."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        named = {key.replace("_", "-"): value for key, value in headers.items()}
        connection.request(method or ("GET" if body is None else "POST"), path, data, named)
        response = connection.getresponse()
        response.body = response.read()
        connection.close()
        return response


def unpack(body):
    """The items of a binary answer, each with its columns as arrays."""
    (size,) = struct.unpack_from("<I", body)
    items, data = json.loads(body[4 : 4 + size]), np.frombuffer(body, "<f8", offset=4 + size)
    for item in items:
        for name, length in item.pop("columns").items():
            item[name], data = data[:length], data[length:]
    return items


def eventually(check):
    """Poll until `check` returns something true, and return that."""
    deadline = time.monotonic() + PATIENCE
    while not (found := check()):
        assert time.monotonic() < deadline, f"still {found!r}"
        time.sleep(0.05)
    return found


def settle(page):
    """Wait for the page's script to end. Until then, parts of the view before it are still there."""
    expect(page.get_by_test_id("stApp")).to_have_attribute("data-test-script-state", "notRunning")


class Chart:
    """One card of the grid, read through Plotly's own record of what it drew."""

    def __init__(self, page, key):
        self.page = page
        self.card = page.locator(f"[data-chart={json.dumps(key, ensure_ascii=False)}]").first
        self.card.scroll_into_view_if_needed()
        self.plot = self.card.locator(".js-plotly-plot")
        self.card.locator(".main-svg").first.wait_for()

    def traces(self, role="values", **meta):
        found = self.plot.evaluate(
            "(p) => p.data.map(({meta, x, y, line, marker}) =>"
            " ({...meta, x: [...x], y: [...y], line, marker}))"
        )
        return [trace for trace in found if all(trace.get(k) == v for k, v in {"role": role, **meta}.items())]

    def layout(self, path):
        return self.plot.evaluate(f"(plot) => plot.layout.{path}")

    def position(self, x, height=0.5):
        """The place on screen of `x`, at a share of the plot's height from its top."""
        box = self.plot.locator(".nsewdrag").bounding_box()
        low, high = self.layout("xaxis.range")
        return box["x"] + box["width"] * (x - low) / (high - low), box["y"] + box["height"] * height

    def drag(self, start, end):
        before = self.page.url
        self.page.mouse.move(*self.position(start))
        self.page.mouse.down()
        self.page.mouse.move(*self.position(end), steps=3)
        self.page.mouse.up()
        self.page.wait_for_url(lambda url: url != before and "zoom=" in url)
        zoom = [float(end) for end in parse_qs(urlsplit(self.page.url).query)["zoom"][0].split(":")[-2:]]
        eventually(lambda: self.layout("xaxis.range") == zoom)

    def readout(self):
        return self.card.locator(".gw-readout")

    def menu(self):
        self.card.get_by_label("Chart settings and downloads").click()
        return self.card.locator(".gw-popup")


def rows(page, name):
    """The body of the table of that name, as text."""
    table = page.get_by_role("table", name=name, exact=True)
    table.wait_for()
    return table.evaluate(
        "(t) => [...t.tBodies[0].rows].map((r) => [...r.cells].map((c) => c.innerText.trim()))"
    )
