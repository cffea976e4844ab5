"""A preload for Dask's scheduler that keeps its dashboard, which shows logs and paths, to the holders of a secret link.

Every page lies below `/SECRET/`. Dask's own prefix is no secret, since `/` and `/sitemap.json` give it away. A cookie
would not do either, since browsers send it to every port of the host. Prometheus may read `/metrics` with the
secret as a bearer token.
"""

import os
import re
import secrets
from functools import cache
from typing import Any
from urllib.parse import urljoin

from distributed import Client, Scheduler
from tornado import routing, web
from tornado.httputil import HTTPMessageDelegate, HTTPServerRequest

from llme_dask.errors import LlmeError

_TOKEN = "llme-dashboard-token"


def dashboard_link(client: Client, plain_link: str | None = None) -> str:
    """The link that lets a browser in. Only a client that has the cluster's key can learn it."""
    token = client.get_metadata([_TOKEN], None)
    link = plain_link or client.dashboard_link
    return urljoin(link, f"{token}/status") if token else link


def choose_secret() -> str:
    """A new secret, unless the user has set one that lasts, as Prometheus needs."""
    secret = os.environ.get("LLME_DASHBOARD_SECRET") or secrets.token_hex(16)
    if not re.fullmatch(r"[A-Za-z0-9_-]{16,}", secret):
        raise LlmeError("LLME_DASHBOARD_SECRET needs 16 or more letters and digits; `openssl rand -hex 16` makes one")
    return secret


def dask_setup(scheduler: Scheduler) -> None:
    """The scheduler must have been started without its dashboard."""
    token = choose_secret()
    prefix = f"/{token}/"
    pages = scheduler.http_application
    public_pages = web.Application([("/health", pages), (".*", _Refusal)])

    @cache
    def start_dashboard() -> None:
        """Importing Bokeh takes a second, and most runs are not watched."""
        from distributed.dashboard.scheduler import connect

        connect(pages, scheduler.http_server, scheduler)

    class BelowSecret(routing.Router):
        """Takes the secret off a request's path, as a proxy would. Dask's pages link to each other relatively."""

        def find_handler(self, request: HTTPServerRequest, **options: Any) -> HTTPMessageDelegate | None:
            scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
            has_token = scheme.lower() == "bearer" and secrets.compare_digest(bearer.strip().encode(), token.encode())
            if request.path == "/metrics" and has_token:
                return pages.find_handler(request, **options)
            start = request.path[: len(prefix)]
            if not secrets.compare_digest(start.encode(), prefix.encode()):
                return public_pages.find_handler(request, **options)
            start_dashboard()
            page = request.path.removeprefix(prefix) or "status"
            request.path = f"/{page}"
            return pages.find_handler(request, **options)

    scheduler.http_server.request_callback = BelowSecret()
    scheduler.set_metadata([_TOKEN], token)


class _Refusal(web.RequestHandler):
    def prepare(self) -> None:
        self.set_status(403)
        self.finish("Open the dashboard by the link that llme printed.")
