"""JSON-lines logging to stderr, without paths, queries, IP addresses or exception messages."""

import logging
import os
import sys
import traceback
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

import orjson

current_request_id: ContextVar[str | None] = ContextVar("current_request_id", default=None)

REQUEST_LOGGER = logging.getLogger("finalsay.requests")


def build_log_config(level: str) -> dict[str, Any]:
    """Return the `logging.config.dictConfig` settings that uvicorn applies in every worker."""
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"json": {"()": JsonFormatter}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
        "root": {"handlers": ["stderr"], "level": "WARNING"},
        "loggers": {name: {"level": level.upper()} for name in ("finalsay", "uvicorn.error")},
    }


class JsonFormatter(logging.Formatter):
    """Formats a record as one JSON object, omitting values that could be personal data."""

    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _sanitize_message(record).encode(errors="replace").decode(),
        }
        if active_request_id := current_request_id.get():
            line["request_id"] = active_request_id
        if record.exc_info and (exception := record.exc_info[1]):
            line["exception"] = _describe_exception(exception)
        return orjson.dumps(line).decode()


def _sanitize_message(record: logging.LogRecord) -> str:
    """Return the record's message. A third party's is reduced, since it may contain case data."""
    library = record.name.partition(".")[0]
    if library == "finalsay":
        return record.getMessage()
    if library == "uvicorn":
        has_only_integers = all(isinstance(argument, int) for argument in record.args or ())
        return (record.getMessage() if has_only_integers else str(record.msg)).partition("\n")[0]
    if record.name == "py.warnings":
        return ": ".join(record.getMessage().partition("\n")[0].split(": ")[:2])
    return f"Logged at {record.pathname}:{record.lineno}."


def _describe_exception(exception: BaseException) -> dict[str, Any]:
    """Return the exception's type, cause type and stack frames, without its message."""
    return {
        "type": type(exception).__name__,
        "cause": exception.__cause__ and type(exception.__cause__).__name__,
        "frames": [
            f"{frame.f_code.co_filename}:{line_number} in {frame.f_code.co_name}"
            for frame, line_number in traceback.walk_tb(exception.__traceback__)
        ],
    }


def log_request(**fields: Any) -> None:
    """Write a request log line directly. Through `logging`, an assessment takes about 6% longer."""
    common_fields = {"time": datetime.now(UTC), "level": "info", "logger": REQUEST_LOGGER.name}
    # A full log disk must not turn a committed decision into an error response.
    with suppress(OSError):
        os.write(sys.stderr.fileno(), orjson.dumps(common_fields | fields) + b"\n")
