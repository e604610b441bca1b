"""Gives a peer a process to itself, so that its memory and its thread pool are its own."""

import importlib
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

_resident = None


def _create(path, arguments):
    global _resident
    module, name = path.rsplit(".", 1)
    _resident = getattr(importlib.import_module(module), name)(*arguments)
    return os.getpid()


def _call(method, arguments):
    return getattr(_resident, method)(*arguments)


class Worker(ProcessPoolExecutor):
    """Method calls go to an instance of the class at `path`, which times itself."""

    def __init__(self, path, *arguments):
        super().__init__(1, multiprocessing.get_context("spawn"))
        self.pids = [self.submit(_create, path, arguments).result()]

    def __getattr__(self, method):
        return lambda *arguments: self.submit(_call, method, arguments).result()
