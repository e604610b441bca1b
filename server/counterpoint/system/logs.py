"""Logs: one JSON object a line, on standard error. JSON's escaping keeps a client's text from forging a line."""

import json
import logging
from datetime import UTC, datetime
from typing import Any

from tqdm import tqdm


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def configure_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("counterpoint").setLevel(logging.INFO)


def progress_bar(title: str, total: int, shown: bool = True) -> Any:
    return tqdm(desc=title, total=total, unit=" examples", mininterval=2, disable=not shown)
