"""A real Firefox, driven by WebDriver BiDi. Playwright can drive only its own build of Firefox."""

import itertools
import json
import shutil
import subprocess
from contextlib import closing, contextmanager

import pytest
import websocket

from .dashboard import PATIENCE, eventually

# With no name resolved, it reaches no other host.
PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "toolkit.telemetry.enabled": False,
}


class Tab:
    def __init__(self, connection):
        self.errors = []
        self._connection, self._ids = connection, itertools.count()
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])
        self.context = self.send("browsingContext.create", type="tab")["context"]
        self.send(
            "browsingContext.setViewport", context=self.context, viewport={"width": 1280, "height": 800}
        )

    def send(self, method, **parameters):
        asked = next(self._ids)
        self._connection.send(json.dumps({"id": asked, "method": method, "params": parameters}))
        while (message := json.loads(self._connection.recv())).get("id") != asked:
            if message.get("params", {}).get("type") == "javascript":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def goto(self, url):
        self.send("browsingContext.navigate", context=self.context, url=url, wait="interactive")

    def evaluate(self, script):
        """The value of an expression, by way of JSON. None if it throws, as for a missing element."""
        expression = f"JSON.stringify(({script}) ?? null)"
        found = self.send(
            "script.evaluate", expression=expression, target={"context": self.context}, awaitPromise=False
        )
        return json.loads(found["result"]["value"]) if found["type"] == "success" else None


@contextmanager
def firefox(profile):
    program = shutil.which("firefox-esr") or shutil.which("firefox") or pytest.skip("needs Firefox")
    profile.mkdir()
    lines = (f"user_pref({json.dumps(key)}, {json.dumps(value)});\n" for key, value in PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    command = [program, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            announced = profile / "WebDriverBiDiServer.json"
            port = json.loads(eventually(lambda: announced.exists() and announced.read_text()))["ws_port"]
            address = f"ws://127.0.0.1:{port}/session"
            options = {"timeout": PATIENCE, "suppress_origin": True, "http_no_proxy": ["127.0.0.1"]}
            with closing(websocket.create_connection(address, **options)) as connection:
                yield Tab(connection)
        finally:
            process.terminate()
