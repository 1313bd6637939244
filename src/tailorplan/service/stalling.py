"""Drop connections that stall, which uvicorn would hold until the descriptors ran out."""

from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

_SECONDS = 5


class ImpatientProtocol(H11Protocol):
    """Between two looks, a connection must begin a request, await its reply, or read some of that."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._look(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_look.cancel()
        super().connection_lost(exc)

    def _look(self, before: Any) -> None:
        answering = self.cycle is not None and not self.cycle.response_started
        progress = self.cycle, answering, self.transport.get_write_buffer_size()
        if progress == before and not answering:
            self.transport.abort()
        else:
            self._next_look = self.loop.call_later(_SECONDS, self._look, progress)
