"""The server's life: take the port, load the model, say so, keep its engine running, and drain on a signal."""

import asyncio
import contextlib
import gc
import ipaddress
import json
import os
import resource
import shlex
import signal
import socket
import sys
from collections.abc import Iterator

import uvicorn
import uvloop

from counterpoint.api.app import create_app
from counterpoint.api.connection import limited_protocol
from counterpoint.api.service import Service
from counterpoint.errors import StartupError
from counterpoint.settings import ServerSettings
from counterpoint.system.logs import configure_logging


def serve(settings: ServerSettings) -> None:
    configure_logging()
    sys.setswitchinterval(0.001)  # streams wait this long for the GIL whenever a thread is rendering a template
    with contextlib.suppress(ValueError):  # the usual soft limit of 1,024 files is below the queue's length
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with _listen(settings) as listener:
        service = Service(settings)
        print(f"Loading {settings.model}. A first start also downloads it and compiles kernels.", file=sys.stderr)
        try:
            uvloop.run(_run(service, listener))
        finally:
            service.supervisor.engine.process.kill()
            service.supervisor.engine.process.wait()


def _listen(settings: ServerSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    where = f"{settings.host}:{settings.port}"
    try:
        address = socket.getaddrinfo(settings.host or None, settings.port, family, flags=socket.AI_PASSIVE)[0][4]
        if not (ipaddress.ip_address(address[0]).is_loopback or settings.api_key or settings.no_auth):
            raise StartupError(f"Anyone who can reach {where} could use the server: set --api-key, or pass --no-auth.")
        listener = socket.create_server(address, family=family, backlog=2048)
    except socket.gaierror as error:
        raise StartupError(f"Cannot listen on {where}: {error.strerror}.") from None
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise StartupError(f"Cannot listen on {where}: {cause}. Choose another --port or --host.") from None
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # connections inherit it, and are dropped once a client stops reading
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(1000 * settings.client_timeout))
    return listener


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to us: uvicorn would close the port at once, and cut streams without an error frame."""
        yield


async def _run(service: Service, listener: socket.socket) -> None:
    config = uvicorn.Config(
        create_app(service),
        http=limited_protocol(service.settings.client_timeout),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=service.settings.keep_alive,
        timeout_graceful_shutdown=2,
    )
    server, stopping = _Server(config), asyncio.Event()

    def on_signal() -> None:
        if stopping.is_set():  # a second signal doesn't wait for the drain
            service.supervisor.engine.stop("The server was stopped.")
        stopping.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, on_signal)
    serving = asyncio.create_task(server.serve([listener]))  # /health answers while the model loads
    working, stopped = asyncio.create_task(_load_and_serve(service, listener)), asyncio.create_task(stopping.wait())
    try:
        await asyncio.wait([working, stopped], return_when=asyncio.FIRST_COMPLETED)
        if working.done():
            working.result()
    finally:
        working.cancel()
        await service.drain()
        server.should_exit = True
        await serving


async def _load_and_serve(service: Service, listener: socket.socket) -> None:
    info = await service.supervisor.load()
    print(_welcome(service.settings, listener, info.description), flush=True)
    gc.freeze()
    await asyncio.gather(service.supervisor.supervise(), service.watch_objectives(), service.keep_compiled())


def _welcome(settings: ServerSettings, listener: socket.socket, description: str) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    body = {
        "model": settings.name,
        "messages": [{"role": "user", "content": "Why is the sky blue?"}],
        "preference": {"helpful": 0.7, "humor": 0.3},
        "max_tokens": 100,
    }
    key = ' -H "Authorization: Bearer $COUNTERPOINT_API_KEY"' if settings.api_key else ""
    return (
        f"\nCounterpoint is ready at {url}\n{settings.name}: {description}\n\nTry it: open {url} in a browser, or\n"
        f"  curl {url}/v1/chat/completions{key} -H 'Content-Type: application/json' "
        f"-d {shlex.quote(json.dumps(body))}\n"
    )
