"""The socket, and the process's life as a server."""

import ipaddress
import logging
import signal
import socket
from types import FrameType

import uvicorn

from vyrec.driver.loading.model import Model
from vyrec.driver.terminal import notify
from vyrec.errors import ConfigError
from vyrec.server.app import create_app
from vyrec.server.connections import IDLE_SECONDS, Connection
from vyrec.server.engine_thread import EngineThread
from vyrec.server.log import logging_to_stderr
from vyrec.server.settings import Settings
from vyrec.text.language_model import tokenizer_of

TCP_NOTSENT_LOWAT = 25
"""Linux's. Some builds of Python lack the name."""
UNSENT_BYTES = 64 << 10
"""The kernel would take megabytes for a client that has stopped reading, and so hide it."""


class Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        super().handle_exit(sig, frame)
        if self.force_exit:  # From Python 3.12 on, asyncio's server does not close while a connection is open.
            for connection in list(self.server_state.connections):
                connection.loop.call_soon_threadsafe(connection.transport.abort)


def listen(host: str, port: int) -> socket.socket:
    """Call it before loading a model, so that a port in use shows at once. Early clients wait."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        raise ConfigError(f"Cannot listen on {host} port {port}: {error}. Use another --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit both.
    listener.setsockopt(socket.IPPROTO_TCP, TCP_NOTSENT_LOWAT, UNSENT_BYTES)
    return listener


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server_for(model: Model, engine: EngineThread, settings: Settings) -> uvicorn.Server:
    app = create_app(model, engine, settings)
    config = uvicorn.Config(
        app,
        http=Connection,
        lifespan="off",
        ws="none",
        log_level="warning",
        access_log=False,
        timeout_keep_alive=IDLE_SECONDS,
    )
    return Server(config)


def serve(model: Model, listener: socket.socket, settings: Settings) -> None:
    """Until SIGTERM or Ctrl-C, and then until the requests that were accepted have their answers."""
    tokenizer_of(model)
    with logging_to_stderr(), EngineThread(model, settings) as engine:
        server = server_for(model, engine, settings)
        # Uvicorn raises the signal again once it has stopped, which would skip the model's closing.
        signal.signal(signal.SIGTERM, server.handle_exit)
        # A second Ctrl-C cancels the requests, and it would print a traceback for each.
        logging.getLogger("uvicorn.error").addFilter(lambda record: not server.force_exit)
        notify(f"serving {settings.name} at {url_of(listener)}/v1, with a context of {model.context:,} tokens.")
        server.run([listener])
