"""Keeps every model call's answer on disk, so that an interrupted run resumes without repeating one."""

import contextlib
import hashlib
import json
import threading
from pathlib import Path
from typing import Any

from counterpoint.errors import InputError


class Journal:
    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._answers: dict[str, Any] = {}
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with contextlib.suppress(ValueError):  # a line that was cut short
                key, answer = json.loads(line)
                self._answers[key] = answer

    @classmethod
    def in_folder(cls, folder: Path) -> "Journal":
        try:
            folder.mkdir(parents=True, exist_ok=True)
            (path := folder / "journal.jsonl").touch()
        except OSError as error:
            raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
        return cls(path)

    def get(self, call: object) -> Any:
        return self._answers.get(_key(call))

    def put(self, call: object, answer: object) -> None:
        with self._lock, self._path.open("a") as file:
            file.write("\n" + json.dumps([_key(call), answer]))
            self._answers[_key(call)] = answer


def _key(call: object) -> str:
    return hashlib.sha256(json.dumps(call, sort_keys=True, default=str).encode()).hexdigest()
