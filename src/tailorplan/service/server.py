"""The HTTP service: who may ask, how much they may send, and what each path answers."""

import asyncio
import hmac
import ipaddress
import json
import logging
import socket
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from tailorplan.data.schema import Schema
from tailorplan.errors import InputError
from tailorplan.service import answering, openapi
from tailorplan.service.decision_log import Conflict, DecisionLog, Unwritable
from tailorplan.service.log_view import log_view
from tailorplan.service.reloading import PolicyFile

_SECONDS_BETWEEN_LOOKS = 0.2
_SECONDS_TO_FINISH = 10
_INLINE_BYTES = 16_000  # a larger request is worked on in a thread, so that it holds up no other
_STATUS: dict[type, int] = {Conflict: 409, Unwritable: 503}
_logger = logging.getLogger("uvicorn.error")

Handler = Callable[[Request], Awaitable[Any]]


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8000
    token: str | None = None
    log: Path | None = None
    seed: int = 0
    max_body: int = 8_000_000  # bytes
    allow_pickle: bool = False

    def __post_init__(self) -> None:
        if not (self.token or "").strip() and not _is_loopback(self.host):
            raise InputError(
                f"{self.host!r} can be reached from other machines, so it needs a token. Put a long random "
                "one in TAILORPLAN_TOKEN, or leave --host out to serve this machine only."
            )


def serve(path: Path, settings: Settings, announce: Callable[[str], None]) -> None:
    """Serve the policy at `path` until a signal comes. `announce` gets the address once it is listening."""
    with ExitStack() as stack:
        listener = stack.enter_context(_listening(settings.host, settings.port))
        app = stack.enter_context(Service(path, settings)).app
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        announce(f"http://{host}:{listener.getsockname()[1]}")
        # An access log would hold each query string, and with it whatever a client put there.
        config = uvicorn.Config(
            app, access_log=False, proxy_headers=False, timeout_graceful_shutdown=_SECONDS_TO_FINISH
        )
        uvicorn.Server(config).run([listener])


class Service(ExitStack):
    """A context whose `app` is the ASGI application."""

    def __init__(self, path: Path, settings: Settings) -> None:
        super().__init__()
        self._settings = settings
        self._log: DecisionLog | None = None
        self._file = PolicyFile(path, settings.allow_pickle, self._accept)
        routes = [
            Route("/decide", self._guarded(self._decide), methods=["POST"]),
            Route("/health", self._health),
            Route("/outcomes", self._guarded(self._outcomes), methods=["POST"]),
            Route("/openapi.json", self._guarded(self._specification)),
            *(Route(page, self._guarded(self._page)) for page in ("/docs", "/")),
        ]
        self.app = Starlette(
            routes=routes, lifespan=self._watching, exception_handlers={HTTPException: _refusal}
        )

    def _accept(self, schema: Schema) -> None:
        """The log is opened only once a policy is sound, so that a failed start leaves no file."""
        if self._settings.log is not None:
            log_view(schema, ())  # it refuses a policy that has too many columns
            self._log = self._log or self.enter_context(DecisionLog(self._settings.log))
            self._log.describe(schema)

    async def _decide(self, request: Request) -> dict[str, Any]:
        body = await self._body(request)
        served, logged = self._file.served, self._log is not None
        answer = await _worked(
            body, lambda given: answering.decide(served, given, self._settings.seed, logged)
        )
        return await self._log.keep_decisions(answer) if self._log else answer.reply()

    async def _outcomes(self, request: Request) -> dict[str, Any]:
        if self._log is None:
            raise HTTPException(404, "This server keeps no log. Start it with --log FILE to post outcomes.")
        body, schema = await self._body(request), self._file.served.policy.schema
        return await self._log.keep_outcomes(
            *await _worked(body, lambda given: answering.outcomes(schema, given))
        )

    async def _health(self, request: Request) -> Response:
        """Anyone may ask, as a load balancer must. Only those who may decide are told the faults."""
        faults = [part.fault for part in (self._file, self._log) if part and part.fault]
        health = {"status": "degraded" if faults else "ok", "policy": self._file.served.fingerprint}
        return _json(health | ({"error": " ".join(faults)} if faults and not self._bar(request) else {}))

    async def _specification(self, request: Request) -> dict[str, Any]:
        served, settings = self._file.served, self._settings
        return openapi.specification(served.policy.schema, settings.max_body, bool(settings.token))

    async def _page(self, request: Request) -> Response:
        page = openapi.page(await self._specification(request))
        return HTMLResponse(
            page, headers={"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"}
        )

    def _bar(self, request: Request) -> HTTPException | None:
        """Why the caller may not use the service, if so."""
        headers = request.headers
        if token := (self._settings.token or "").strip():
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() == "bearer" and hmac.compare_digest(given.encode("latin-1"), token.encode()):
                return None
            return HTTPException(
                401, "Send the header 'Authorization: Bearer TOKEN'.", {"WWW-Authenticate": "Bearer"}
            )
        # Any web page can make its visitor's browser call loopback, but not without naming its own site.
        sites = ("//" + headers.get("host", "localhost"), headers.get("origin", "//localhost"))
        if all(map(_names_loopback, sites)):
            return None
        return HTTPException(
            403, "Without a token, only requests to and from localhost are served. Set TAILORPLAN_TOKEN."
        )

    def _guarded(self, handler: Handler) -> Handler:
        async def endpoint(request: Request) -> Response:
            if refusal := self._bar(request):
                raise refusal
            try:
                answer = await handler(request)
                return answer if isinstance(answer, Response) else _json(answer)
            except HTTPException:
                raise
            except InputError as error:
                raise HTTPException(_STATUS.get(type(error), 422), str(error)) from None
            except Exception as error:  # its message may quote a case, so only its type and place are logged
                _logger.error(
                    "%s in\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
                )
                raise HTTPException(500, "The server failed on this request. Its log says where.") from None

        return endpoint

    async def _body(self, request: Request) -> bytearray:
        body, limit = bytearray(), self._settings.max_body
        too_large = (
            f"The body is over the limit of {limit:,} bytes. Send fewer cases at a time, or raise --max-body."
        )
        if int(request.headers.get("content-length", 0)) > limit:
            raise HTTPException(413, too_large)
        try:
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise HTTPException(413, too_large)
        except ClientDisconnect:
            raise HTTPException(400, "The body was cut short.") from None
        return body

    @asynccontextmanager
    async def _watching(self, app: Starlette) -> AsyncIterator[None]:
        async def watch() -> None:
            while True:
                await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
                if await asyncio.to_thread(self._file.refresh):
                    news = self._file.fault or "Reloaded."
                    _logger.info("%s Serving policy %s.", news, self._file.served.fingerprint)

        watcher = asyncio.create_task(watch())
        yield
        watcher.cancel()


async def _worked(body: bytearray, work: Callable[[Any], Any]) -> Any:
    """`work` done on the JSON in `body`."""

    def run() -> Any:
        try:
            given = json.loads(body)
        except (ValueError, RecursionError) as error:
            raise HTTPException(400, f"The body is not JSON ({error}). /docs shows an example.") from None
        return work(given)

    return run() if len(body) <= _INLINE_BYTES else await asyncio.to_thread(run)


async def _refusal(request: Request, error: Any) -> Response:
    return _json({"error": error.detail}, error.status_code, error.headers)


def _json(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(json.dumps(content, allow_nan=False), status, headers, "application/json")


def _is_loopback(host: str) -> bool:
    """Other names are not looked up, since what they stand for can change."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _names_loopback(url: str) -> bool:
    try:
        return _is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return False


def _listening(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --port or --host."
        ) from None
    # Connections inherit this. Without it a reply's body waits 40 ms behind its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
