"""Limits on a connection, which uvicorn lacks: without them, a caller who stalls keeps it open for ever."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from unskew_service import limits


class LimitedProtocol(HttpToolsProtocol):
    """The gate times a request from its headers to its reply. This covers the time before and after."""

    _timer: asyncio.TimerHandle | None = None
    # None while a body is being read.
    _header_bytes: int | None = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_request()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._header_bytes is not None:
            self._header_bytes += len(data)
        super().data_received(data)
        if (self._header_bytes or 0) > limits.MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are over the limit of {limits.MAX_HEADER_BYTES // 1024} KiB.")

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        self._stop_timer()
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if not self.pipeline:
            self._await_request()
        super().on_response_complete()

    def shutdown(self) -> None:
        super().shutdown()
        self.loop.call_later(limits.DRAIN_SECONDS, self._drop_unless_answering)

    def _await_request(self, unsent: float = float("inf")) -> None:
        """A caller who is still reading the last reply gets more time, for as long as it makes progress."""
        self._stop_timer()
        left = self.transport.get_write_buffer_size()
        if unsent - left < limits.PROGRESS_BYTES:
            self.transport.abort()
        else:
            self._timer = self.loop.call_later(limits.SILENCE_SECONDS, self._await_request, left)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _drop_unless_answering(self) -> None:
        if self not in self.connections:
            return
        cycle = self.cycle
        if cycle and not (cycle.more_body or cycle.response_complete or self.flow.write_paused):
            self.loop.call_later(1, self._drop_unless_answering)
        else:
            self.transport.abort()
