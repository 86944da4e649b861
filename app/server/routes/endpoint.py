"""What every data route shares: reading a bounded request, and answering a mistake in one line."""

import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response

from ....core.errors import DatabaseError, GradwatchError, LimitError
from ...cached_reader import CachedReader

MAX_REQUEST_BYTES = 8 * 2**20

T = TypeVar("T")


class Fields:
    """The fields of a request, checked as they are read."""

    def __init__(self, values: object) -> None:
        if not isinstance(values, Mapping):
            raise GradwatchError("The request must be a JSON object.")
        self._values: Mapping[str, Any] = values

    def optional(self, key: str, kind: type[T]) -> T | None:
        value = self._values.get(key)
        if value is not None and not isinstance(value, kind):
            raise GradwatchError(f"{key} must be of type {kind.__name__}, but got {value!r:.60}.")
        return value

    def required(self, key: str, kind: type[T]) -> T:
        value = self.optional(key, kind)
        if value is None:
            raise GradwatchError(f"The request needs the field {key}.")
        return value

    def items(self, key: str, kind: type[T], most: int) -> list[T]:
        values = self.optional(key, list) or []
        if len(values) > most:
            raise LimitError(f"{key} may have up to {most:,} items, but got {len(values):,}. Ask for fewer.")
        return [Fields({key: value}).required(key, kind) for value in values]

    def steps(self) -> tuple[int | None, int | None]:
        """The range of steps asked for, both ends included."""
        ends = self.optional("steps", list)
        if ends is None:
            return None, None
        if len(ends) != 2 or not all(isinstance(end, int | float) and end == end for end in ends):
            raise GradwatchError(f"steps must be two numbers, but got {ends!r:.60}.")
        low, high = (int(max(-(2**60), min(end, 2**60))) for end in ends)
        return low, high


def endpoint(
    reader: CachedReader, handler: Callable[[CachedReader, Fields], Response]
) -> Callable[[Request], Awaitable[Response]]:
    """Run `handler` in a thread, so that a slow read holds up no other request."""

    async def respond(request: Request) -> Response:
        try:
            values = await _body(request) if request.method == "POST" else request.query_params
            return await run_in_threadpool(handler, reader, Fields(values))
        except GradwatchError as error:
            status = (
                503 if isinstance(error, DatabaseError) else 404 if isinstance(error, LookupError) else 400
            )
            return PlainTextResponse(str(error).encode(errors="replace"), status)
        except ClientDisconnect:
            return Response(status_code=400)

    return respond


async def _body(request: Request) -> object:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_REQUEST_BYTES:
            raise LimitError(f"A request may have up to {MAX_REQUEST_BYTES // 2**20} MiB.")
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise GradwatchError(f"The request is not JSON: {error}.") from None
