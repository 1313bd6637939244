"""The HTTP service: who may ask, how much they may send, and what each path answers."""

import asyncio
import hmac
import ipaddress
import json
import logging
import threading
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from tailorplan.data.schema import Schema
from tailorplan.errors import InputError
from tailorplan.service import answering, openapi
from tailorplan.service.case_records import Conflict
from tailorplan.service.decision_log import DecisionLog
from tailorplan.service.log_file import Unwritable
from tailorplan.service.log_view import log_view
from tailorplan.service.reloading import PolicyFile
from tailorplan.service.standing_limits import StandingLimits

_SECONDS_BETWEEN_POLLS = 0.2
_INLINE_BYTES = 16_000  # a larger request is worked on in a thread, so that it holds up no other
_SECONDS_FOR_A_CHUNK, _SECONDS_FOR_A_BODY = 10, 120
_FORWARDING = ("forwarded", "x-forwarded-", "x-real-ip", "via")  # how a proxy's headers begin
_STATUS: dict[type, int] = {Conflict: 409, Unwritable: 503}
_logger = logging.getLogger("uvicorn.error")

Handler = Callable[[Request], Awaitable[Any]]


class Service(Starlette):
    """The ASGI application. The arguments are those of `asgi_app`."""

    def __init__(
        self,
        path: Path,
        log: Path | None,
        token: str,
        seed: int,
        max_body: int,
        allow_pickle: bool,
        limits: StandingLimits | None,
    ) -> None:
        self._limits = limits
        self._log_path, self._token, self._seed, self._max_body = log, token, seed, max_body
        self._log: DecisionLog | None = None
        self._file = PolicyFile(path, allow_pickle, self._accept)
        routes = [
            Route("/decide", self._guarded(self._decide), methods=["POST"]),
            Route("/health", self._health),
            Route("/outcomes", self._guarded(self._outcomes), methods=["POST"]),
            Route("/openapi.json", self._guarded(self._specification)),
            *(Route(page, self._guarded(self._page)) for page in ("/docs", "/")),
        ]
        super().__init__(routes=routes, lifespan=_lifespan, exception_handlers={HTTPException: _refusal})

    def check_host(self, host: str) -> None:
        """Refuse to listen beyond this machine without a token."""
        if not self._token and not _is_loopback(host):
            raise InputError(
                f"{host!r} can be reached from other machines, so it needs a token. Put a long random "
                "one in TAILORPLAN_TOKEN, or leave --host out to serve this machine only."
            )

    @contextmanager
    def running(self) -> Iterator[None]:
        """Keep the log open, and reload the policy whenever its file changes."""

        def poll() -> None:
            while not stopped.wait(_SECONDS_BETWEEN_POLLS):
                if self._log is not None:
                    self._log.maintain()
                if self._file.refresh():
                    news = self._file.fault or "Reloaded."
                    _logger.info("%s Serving policy %s.", news, self._file.served.fingerprint)

        with ExitStack() as stack:
            if self._log_path is not None:
                self._log = stack.enter_context(DecisionLog(self._log_path, self._limits))
                stack.callback(setattr, self, "_log", None)
                self._log.describe(self._file.served.policy._schema)
            stopped, poller = threading.Event(), threading.Thread(target=poll, daemon=True)
            poller.start()
            stack.callback(poller.join)
            stack.callback(stopped.set)
            yield

    def _accept(self, schema: Schema) -> None:
        if self._limits is not None:
            self._limits.resources(schema)  # it refuses a policy that lacks a limited action
        if self._log is not None:
            self._log.describe(schema)
        elif self._log_path is not None:
            log_view(schema, ())  # it refuses a policy that has too many columns, before any file is made

    def _log_fault(self) -> str | None:
        if self._log_path is not None and self._log is None:
            return "The log is not open. Run the application's lifespan, or enter `with app.running():`."
        return self._log.fault if self._log else None

    def _open_log(self) -> DecisionLog:
        if self._log is None:
            raise Unwritable(self._log_fault())
        return self._log

    async def _decide(self, request: Request) -> dict[str, Any]:
        body = await self._body(request)
        asking = partial(answering.Question, self._file.served, self._seed)

        def unlogged(given: Any) -> tuple[answering.Question, dict[str, Any]]:
            return (question := asking(given)), question.reply()

        if self._log_path is None:
            question, reply = await _worked(body, unlogged)
        else:
            log, question = self._open_log(), await _worked(body, asking)
            reply = await log.durably(question.logged_reply)
        self._file.columns_sent = question.cases.sent
        return reply

    async def _outcomes(self, request: Request) -> dict[str, Any]:
        if self._log_path is None:
            raise HTTPException(404, "This server keeps no log. Start it with --log FILE to post outcomes.")
        body, schema = await self._body(request), self._file.served.policy._schema
        return await self._open_log().durably(await _worked(body, partial(answering.outcomes, schema)))

    async def _health(self, request: Request) -> Response:
        """Anyone may ask, as a load balancer must. Only those who may decide are told the details."""
        if self._log is not None:
            await self._log.look()
        faults = list(filter(None, [self._file.fault, self._log_fault()]))
        health = {"status": "degraded" if faults else "ok", "policy": self._file.served.fingerprint}
        details = {"awaiting": self._log.awaiting if self._log else None, "error": " ".join(faults) or None}
        told = {} if self._denial(request) else {k: v for k, v in details.items() if v is not None}
        return _json(health | told)

    async def _specification(self, request: Request) -> dict[str, Any]:
        return openapi.specification(self._file.served.policy._schema, self._max_body, bool(self._token))

    async def _page(self, request: Request) -> Response:
        page = openapi.page(await self._specification(request))
        return HTMLResponse(
            page, headers={"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"}
        )

    def _denial(self, request: Request) -> HTTPException | None:
        """Why the caller may not use the service, if so."""
        headers = request.headers
        if token := self._token:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() == "bearer" and hmac.compare_digest(given.encode("latin-1"), token.encode()):
                return None
            return HTTPException(
                401, "Send the header 'Authorization: Bearer TOKEN'.", {"WWW-Authenticate": "Bearer"}
            )
        # Any web page can make its visitor's browser call loopback, but not without naming its own site.
        sites = ("//" + headers.get("host", "localhost"), headers.get("origin", "//localhost"))
        # Another machine can send any headers, so its address counts too. A Unix socket has none.
        peer = _address(request.client.host) if request.client else None
        # A proxy on this machine would make every caller look local.
        forwarded = any(name.startswith(_FORWARDING) for name in headers)
        if all(map(_names_loopback, sites)) and (peer is None or peer.is_loopback) and not forwarded:
            return None
        return HTTPException(
            403,
            "Without a token, only requests from localhost are served, and none through a proxy. "
            "Set TAILORPLAN_TOKEN.",
        )

    def _guarded(self, handler: Handler) -> Handler:
        async def endpoint(request: Request) -> Response:
            if refusal := self._denial(request):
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
        body, limit = bytearray(), self._max_body
        too_large = (
            f"The body is over the limit of {limit:,} bytes. Send fewer cases at a time, or raise --max-body."
        )
        if int(request.headers.get("content-length", 0)) > limit:
            raise HTTPException(413, too_large)
        try:
            now = asyncio.get_running_loop().time
            async with asyncio.timeout(_SECONDS_FOR_A_BODY), asyncio.timeout(_SECONDS_FOR_A_CHUNK) as pause:
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > limit:
                        raise HTTPException(413, too_large)
                    pause.reschedule(now() + _SECONDS_FOR_A_CHUNK)
        except TimeoutError:
            raise HTTPException(408, "The body did not arrive in time.", {"Connection": "close"}) from None
        except ClientDisconnect:
            raise HTTPException(400, "The body was cut short.") from None
        return body


@asynccontextmanager
async def _lifespan(app: Service) -> AsyncIterator[None]:
    with app.running():
        yield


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


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    """Other names are not looked up, since what they stand for can change."""
    return host == "localhost" or bool((address := _address(host)) and address.is_loopback)


def _names_loopback(url: str) -> bool:
    try:
        return _is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return False
