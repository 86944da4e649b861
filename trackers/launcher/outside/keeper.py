"""Keeps the launched script's runs up to date: their console, their notices, and their end.

The script starts its run when it begins to train. Before that, and if it never does, the run is written from
here, so that a script that is still loading its data shows in the dashboard, and one that dies then too.
"""

import json
import locale
import os
import select
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ....analysis.findings.history import History
from ....analysis.findings.rules.process import crashed
from ....core.log import warn
from ....core.own_files import root_of
from ....core.secrets import keep_secret, mask_text, secrets_of_process
from ....core.webhooks import CLOSING_SECONDS, Webhooks
from ....db.journal.format import Header
from ....db.liveness import this_process
from ....db.model import NewRun
from ...live import notices
from ...recording.guard import Warnings
from ...run.code import CodeKeeper
from ...run.config import as_stored, flatten
from ...run.provenance import command_text, describe_environment
from ..options import Options
from ..program import Program
from .console import Console
from .launched_run import LaunchedRun

_TICK_SECONDS = 1.0
_EARLY_RUN_SECONDS = 2.0
_HEARTBEAT_SECONDS = 10.0


class Keeper:
    """All but `printed` happens in one thread of its own, and then in `finish`."""

    def __init__(self, program: Program, options: Options, channel: int) -> None:
        self._program, self._options, self._channel = program, options, channel
        self._warnings = Warnings()
        self._console = Console(locale.getpreferredencoding())
        self._secrets = secrets_of_process()
        self._runs: dict[str, LaunchedRun] = {}  # by attempt; the last has the console
        self._early: LaunchedRun | None = None  # until the script takes it over
        self._code: CodeKeeper | None = None
        self._settings: dict[str, Any] = {}
        self._files = _script_by_path(program)
        self._webhooks: dict[str, Webhooks] = {}
        self._unsure: list[LaunchedRun] = []  # closed with a status that only the exit can tell
        self._unread = b""
        self._stop, self._stopper = os.pipe()
        self._thread = threading.Thread(target=self._loop, daemon=True)

    def printed(self, source: int, data: bytes) -> None:
        with self._warnings.guard("keeping the script's output"):
            self._console.write(source, data)

    def start(self) -> None:
        self._thread.start()

    def finish(self, status: int) -> None:
        """`status` is the script's, as `Popen.returncode`."""
        os.close(self._stopper)
        self._thread.join()
        with self._warnings.guard("storing how the script ended"):
            if not self._runs:
                self._begin_early_run()
            for run in self._runs.values():
                self._end(run, status)
        deadline = time.monotonic() + CLOSING_SECONDS
        for webhooks in self._webhooks.values():
            webhooks.close(deadline - time.monotonic())

    def _loop(self) -> None:
        starts_a_run = self._program.mentions_gradwatch
        early_at, due, heartbeat = time.monotonic() + _EARLY_RUN_SECONDS, 0.0, 0.0
        while self._stop not in select.select([self._channel, self._stop], [], [], _TICK_SECONDS)[0]:
            self._take_messages()
            if (now := time.monotonic()) < due:
                continue
            due = now + _TICK_SECONDS
            with self._warnings.guard("storing the script's output"):
                if not (self._runs or starts_a_run) and now > early_at:
                    self._begin_early_run()
                for run in list(self._runs.values())[-1:]:
                    run.store_console()
                    if run is self._early or run.is_closed:  # else the script's own thread delivers it
                        run.deliver()
                if self._early and now > heartbeat + _HEARTBEAT_SECONDS:
                    heartbeat = now
                    self._early.show_life()
        self._take_messages()

    def _take_messages(self) -> None:
        for line in self._lines():
            with self._warnings.guard("following the script"):
                self._take(json.loads(line))

    def _lines(self) -> Iterator[bytes]:
        while select.select([self._channel], [], [], 0)[0]:
            *lines, self._unread = (self._unread + os.read(self._channel, 2**16)).split(b"\n")
            yield from lines

    def _take(self, message: Mapping[str, Any]) -> None:
        self._secrets.update(message.get("secrets", ()))
        match message["type"]:
            case "program":
                self._settings |= message["settings"]
                self._files |= message["files"]
                self._describe_early_run()
            case "started":
                self._take_run(message)
            case "closed":
                self._runs[message["attempt"]].is_closed = True
            case "discarded":
                self._runs.pop(message["attempt"]).discard()
            case "notice" if (message["notice"]["event"], message["notice"]["status"]) == (
                "ended",
                "unknown",
            ):
                self._unsure += [
                    r for r in self._runs.values() if r.header.run.id == message["notice"]["run_id"]
                ]
            case "notice":
                self._send(message["addresses"], message["notice"])

    def _take_run(self, message: Mapping[str, Any]) -> None:
        header = Header.from_message(message["header"])
        for address in message["addresses"]:
            keep_secret(address)
        early, self._early = self._early, None
        if early and early.header.attempt != header.attempt:
            self._runs.pop(early.header.attempt).discard()
        if header.attempt not in self._runs:
            if self._runs:
                self._console = Console(locale.getpreferredencoding())
            for run in [run for run in self._runs.values() if run.is_closed]:
                self._runs.pop(run.header.attempt).close()
            place = message["db"], Path(message["folder"])
            self._runs[header.attempt] = LaunchedRun(header, *place, self._console, self._mask)
        self._runs[header.attempt].addresses = message["addresses"]

    def _begin_early_run(self) -> None:
        options = self._options
        command = command_text(self._program.command)
        environment = describe_environment(self._program.file or "") | {"command": command}
        new = NewRun(options.run_id, options.project or "default", options.run_name, options.started)
        header = Header(new, options.attempt, options.attempt, options.started, this_process(), environment)
        run = LaunchedRun(header, options.run_db, None, self._console, self._mask)
        self._early = self._runs[options.attempt] = run
        run.addresses = options.notify
        self._code = CodeKeeper(run.message, warn)
        self._code.keep_packages()
        self._describe_early_run()

    def _describe_early_run(self) -> None:
        if self._early and self._code:
            self._early.message({"type": "config", "config": as_stored(flatten(self._settings))})
            if self._options.save_code:
                self._code.keep_files(self._files, self._secrets)
            self._early.deliver()

    def _end(self, run: LaunchedRun, status: int) -> None:
        if run.is_closed:
            ending = run.ending_for(status) if run in self._unsure else None
        else:
            ending = run.end(status)
            if run.addresses:
                told = notices.as_fact(run.header.run.id, run.addresses, ["ended"])
                run.message({"type": "fact", "name": notices.FACT, "value": told})
        run.close()
        if ending and run.addresses:
            new, step = run.header.run, run.last_step()
            wording = notices.Wording(new.id, new.project, new.name, self._mask)
            history = History(status=ending.status, last_step=step, error=ending.error)
            for finding in crashed.check(history):
                self._send(run.addresses, wording.finding(finding, ending.status))
            self._send(run.addresses, wording.ended(ending, step))

    def _send(self, addresses: Sequence[str], notice: Mapping[str, Any]) -> None:
        for address in addresses:
            if address not in self._webhooks:
                self._webhooks[address] = Webhooks([address])
            self._webhooks[address].send(notice)

    def _mask(self, text: str) -> str:
        return mask_text(text, self._secrets)


def _script_by_path(program: Program) -> dict[str, str]:
    if program.file is None or program.arguments[0] == "-m":
        return {}  # a module may be a library's, and the script's process tells which are the user's
    file = program.file.resolve()
    return {file.relative_to(root_of(file.parent)).as_posix(): str(file)}
