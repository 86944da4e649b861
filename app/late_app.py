"""Lets the browser load the page's files while the server is still importing Streamlit."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import Future

from starlette.routing import Match, Route
from starlette.types import ASGIApp, Receive, Scope, Send


class LateApp:
    """Until `app` is there, `early` answers what it can and other requests wait.

    Those routes must import nothing: two threads that import at once can see half-made modules.
    """

    def __init__(self, app: Future[ASGIApp], early: Sequence[Route]) -> None:
        self._app = app
        self._early = early

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._app.done():
            for route in self._early:
                if route.matches(scope)[0] is Match.FULL:
                    await route(scope, receive, send)
                    return
            # Shielded, or a request that is given up would cancel the future.
            await asyncio.shield(asyncio.wrap_future(self._app))
        await self._app.result()(scope, receive, send)
