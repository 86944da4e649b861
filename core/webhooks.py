"""Posts JSON to webhooks in the background. An address is a secret, so no message shows one."""

import base64
import json
import os
import queue
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any
from urllib.parse import unquote, urlsplit

from .log import warn
from .secrets import keep_secret

VARIABLE = "GRADWATCH_NOTIFY"
CLOSING_SECONDS = 4.0

_ANSWER_SECONDS = 15.0
_TURN_SECONDS = 0.5  # a post may keep the next one waiting this long, so that they arrive in order
_MOST_AT_ONCE = 16
_RETRY_PAUSES = (0.5, 2.0, 10.0, 60.0)
_BUSY = (429, 502, 503)  # answers that say that the notice was not taken
_DISCORD_LENGTH = 2000


def check_addresses(given: str | Iterable[str] | None, argument: str = "notify") -> tuple[str, ...]:
    """Return the addresses, each once. With None they are those of `$GRADWATCH_NOTIFY`."""
    if given is None:
        given, argument = os.environ.get(VARIABLE, "").split(), f"${VARIABLE}"
    addresses: list[Any] = [given] if isinstance(given, str) or not isinstance(given, Iterable) else [*given]
    for address in addresses:
        if not isinstance(address, str):
            raise TypeError(f"{argument} takes a URL or a list of them, but got {type(address).__name__}.")
        if fault := _fault_of(address.strip()):
            raise ValueError(f"{argument} needs a webhook's URL, as in https://host/path, but {fault}.")
    addresses = [address.strip() for address in addresses]
    for address in addresses:
        keep_secret(address)
    return tuple(dict.fromkeys(addresses))


def _fault_of(address: str) -> str | None:
    try:
        parts = urlsplit(address)
        parts.port  # noqa: B018 - it raises for a bad port
    except ValueError:
        return "its host or port cannot be read"
    if parts.scheme not in ("http", "https"):
        return "it begins with neither http:// nor https://"
    if not (address.isascii() and address.isprintable()) or " " in address:
        return "it has a space or a character outside ASCII"
    return None if parts.hostname else "it has no host"


class Webhooks:
    """`send` never waits. A notice is posted again only where it certainly was not taken."""

    def __init__(self, addresses: Sequence[str]) -> None:
        self.addresses = tuple(addresses)
        self._receivers = [_Receiver(address) for address in addresses]

    def send(self, notice: Mapping[str, Any], on_arrival: Callable[[], object] = lambda: None) -> None:
        for receiver in self._receivers:
            receiver.put(_Post(notice, on_arrival))

    def close(self, seconds: float = CLOSING_SECONDS) -> None:
        """Wait for what is on its way."""
        deadline = time.monotonic() + seconds
        for receiver in self._receivers:
            receiver.close()
        # Polled, since a signal handler may get here while its thread holds any lock.
        while any(receiver.unanswered for receiver in self._receivers) and time.monotonic() < deadline:
            time.sleep(0.01)
        for receiver in self._receivers:
            if receiver.unanswered:
                receiver.fail("it did not answer in time")


@dataclass(eq=False)
class _Post:
    notice: Mapping[str, Any]
    on_arrival: Callable[[], object]


class _Receiver:
    def __init__(self, address: str) -> None:
        self.unanswered: set[_Post] = set()
        self._has_failed = False
        self._address = address
        self._queue: queue.SimpleQueue[_Post | None] = queue.SimpleQueue()
        self._room = threading.Semaphore(_MOST_AT_ONCE)
        self._closing = False
        threading.Thread(target=self._take_turns, name="gradwatch-notices", daemon=True).start()

    def put(self, post: _Post) -> None:
        self.unanswered.add(post)
        self._queue.put(post)

    def close(self) -> None:
        self._closing = True
        self._queue.put(None)

    def fail(self, cause: str) -> None:
        if not self._has_failed:
            self._has_failed = True
            warn(f"a notice has not reached its webhook: {cause}.")

    def _take_turns(self) -> None:
        while (post := self._queue.get()) is not None:
            self._room.acquire()
            thread = threading.Thread(target=self._deliver, args=(post,), name="gradwatch-post", daemon=True)
            try:
                thread.start()
            except RuntimeError:  # from Python 3.12 on, no thread starts while the interpreter exits
                self._deliver(post)
            else:
                thread.join(_TURN_SECONDS)

    def _deliver(self, post: _Post) -> None:
        for tries, pause in enumerate((*_RETRY_PAUSES, None)):
            cause, may_retry = _request(self._address, post.notice)
            if not may_retry or pause is None or (self._closing and tries):
                break
            due = time.monotonic() + pause
            while time.monotonic() < due and not (self._closing and tries):
                time.sleep(0.05)
        if cause:
            self.fail(cause)
        else:
            post.on_arrival()
        self.unanswered.discard(post)
        self._room.release()


def _request(address: str, notice: Mapping[str, Any]) -> tuple[str | None, bool]:
    """Return why it failed, if it did, and whether the notice was certainly not taken."""
    from http.client import HTTPException
    from urllib import error, request

    parts = urlsplit(address)
    host = parts.hostname or ""
    headers = {"Content-Type": "application/json", "User-Agent": "gradwatch"}
    if parts.username is not None:
        login = unquote(f"{parts.username}:{parts.password or ''}").encode()
        headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
    url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    # It has no handler for redirects, which would turn the post into a request with no body.
    opener = request.OpenerDirector()
    proxies = request.ProxyHandler({} if host in ("localhost", "127.0.0.1", "::1") else None)
    for handler in (proxies, request.HTTPHandler(), request.HTTPSHandler()):
        opener.add_handler(handler)
    body = json.dumps(_in_dialect_of(host, notice)).encode()
    try:
        with opener.open(request.Request(url, body, headers), timeout=_ANSWER_SECONDS) as answer:
            status = answer.status
    except error.URLError as failure:  # raised while connecting and sending
        return f"it cannot be reached ({type(failure.reason).__name__})", True
    except (OSError, HTTPException, ValueError) as failure:
        return f"it gave no answer ({type(failure).__name__})", False
    return None if status < 300 else f"it answered with status {status}", status in _BUSY


def _in_dialect_of(host: str, notice: Mapping[str, Any]) -> Mapping[str, Any]:
    """Discord reads another field, and in both services a user's text must stay text."""
    text = notice["text"]
    if host == "hooks.slack.com":
        return {**notice, "text": escape(text, quote=False)}
    if host in ("discord.com", "discordapp.com"):
        return {**notice, "content": text[:_DISCORD_LENGTH], "allowed_mentions": {"parse": []}}
    return notice
