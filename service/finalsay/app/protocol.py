"""A header size limit for uvicorn's httptools protocol, which has none of its own."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEADER_BYTES = 65_536


class HeaderLimitProtocol(HttpToolsProtocol):
    """Responds with 400 once a request's headers exceed MAX_HEADER_BYTES."""

    _header_bytes: int | None = None
    """The bytes received so far, or None outside a request's headers."""

    def on_message_begin(self) -> None:
        self._header_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        super().on_headers_complete()

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        if self._header_bytes is not None and not self.transport.is_closing():
            self._header_bytes += len(data)
            if self._header_bytes > MAX_HEADER_BYTES:
                self.send_400_response(f"The headers are over {MAX_HEADER_BYTES:,} bytes.")
