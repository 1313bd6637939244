"""The service as an ASGI application, and a web server for it. Importing this module needs no extra."""

import os
import secrets
import socket
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tailorplan.deciding.capacity import Given
from tailorplan.errors import InputError, whole_number

if TYPE_CHECKING:
    from tailorplan.service.server import Service

_SECONDS_TO_FINISH = 10


def asgi_app(
    policy_path: str | os.PathLike[str],
    *,
    log: str | os.PathLike[str] | None = None,
    token: str | None = None,
    capacity: Given | None = None,
    per: str | None = None,
    seed: int | None = None,
    max_body: int = 8_000_000,
    allow_pickle: bool = False,
) -> "Service":
    """The service of `tailorplan serve`, for an ASGI server of your own. It needs the `serve` extra.

    Args:
        policy_path: A saved policy. Replace the file to serve another.
        log: An SQLite file in which to keep decisions and outcomes. `read_log` reads it.
        token: What callers must send as a bearer token. By default the variable TAILORPLAN_TOKEN. Without
            one, only this machine is served.
        capacity: {action: the most cases that may get it}, or a `Capacity` with a budget. It holds across
            requests and restarts, and needs `log` and `per`.
        per: The length of time in which `capacity` holds, such as "7d" or "12h".
        seed: For exploring, where a request gives none. By default a secret one, so that nobody can tell
            from a case's id what it will get.
        max_body: The largest request, in bytes.
        allow_pickle: Load a policy that was saved with `allow_pickle`. It can run any code.

    Returns:
        A Starlette application. Its lifespan opens and closes the log, and watches the policy's file. Mounted
        in another application it gets no lifespan, so enter `with app.running():` in that one's.
    """
    if not all(map(find_spec, ("pydantic", "starlette", "uvicorn"))):
        raise InputError("Serving needs the `serve` extra. Install it: pip install 'tailorplan[serve]'")
    from tailorplan.service.server import Service
    from tailorplan.service.standing_limits import StandingLimits

    limits = StandingLimits.of(capacity, per, logged=log is not None)
    token = (token or os.environ.get("TAILORPLAN_TOKEN", "")).strip()
    seed = secrets.randbits(63) if seed is None else whole_number(seed, "seed")
    kept, max_body = None if log is None else Path(log), whole_number(max_body, "max_body")
    return Service(Path(policy_path), kept, token, seed, max_body, allow_pickle, limits)


def serve(policy_path: Path, host: str, port: int, announce: Callable[[str], None], **options: Any) -> None:
    """Run `asgi_app` with these `options` until a signal comes. `announce` gets the address that listens."""
    app = asgi_app(policy_path, **options)
    app.check_host(host)
    import uvicorn

    from tailorplan.service.stalling import ImpatientProtocol

    # An access log would hold each query string, and with it whatever a client put there.
    config = uvicorn.Config(
        app,
        http=ImpatientProtocol,
        access_log=False,
        proxy_headers=False,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        lifespan="off",  # uvicorn would turn a log that cannot be opened into a traceback
    )
    with _listening(host, port) as listener, app.running():
        announce(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        uvicorn.Server(config).run([listener])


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
