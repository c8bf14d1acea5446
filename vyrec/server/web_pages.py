"""Keeps web pages from a server that has no key. Any page can have its browser POST to a loopback address."""

import ipaddress
import re
import socket
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.types import Scope

from vyrec.server.failures import Refusal
from vyrec.server.settings import Settings

LOCAL_NAMES = ("localhost", "host.docker.internal", "host.containers.internal")
PORT = re.compile(r":\d*\Z")


def uninvited_page(settings: Settings, scope: Scope) -> Refusal | None:
    headers = Headers(scope=scope)
    host, origin = headers.get("host", "").lower(), headers.get("origin")
    is_own = is_own_name(name := PORT.sub("", host).removesuffix("."), settings)
    # After DNS rebinding, a page has the server's origin, and only its name tells. Other machines may use any name.
    if host and not is_own and ipaddress.ip_address(scope["server"][0]).is_loopback:
        message = f"This server is not known as {name!r:.80}. Start it with --allow-host for that name, or --api-key."
        return Refusal(message, None, "host_not_allowed", HTTPStatus.FORBIDDEN)
    if origin is None or {origin, "*"} & {*settings.cors_origins} or (is_own and origin.partition("://")[2] == host):
        return None
    message = f"Pages from {origin!r:.80} may not use this server. Start it with --cors-origin for that origin."
    return Refusal(message, None, "origin_not_allowed", HTTPStatus.FORBIDDEN)


def is_own_name(name: str, settings: Settings) -> bool:
    """Whether no stranger's DNS server can have sent a browser here by it."""
    try:
        ipaddress.ip_address(name.strip("[]"))
    except ValueError:
        return name.endswith(".localhost") or name in (*LOCAL_NAMES, socket.gethostname().lower(), *settings.hosts)
    return True
