"""A preload for Dask's scheduler that keeps its dashboard, which shows logs and paths, to the holders of a secret link.

Dask has no such option, and its own prefix is no secret, since `/` and `/sitemap.json` give it away.
"""

import secrets
from functools import cache
from typing import Any
from urllib.parse import urljoin

from distributed import Client, Scheduler
from tornado import routing, web
from tornado.httputil import HTTPServerRequest

_TOKEN = "llme-dashboard-token"


def dashboard_link(client: Client) -> str:
    """The link that lets a browser in. Only a client that has the cluster's key can learn it."""
    token = client.get_metadata([_TOKEN], None)
    return urljoin(client.dashboard_link, token) if token else client.dashboard_link


def dask_setup(scheduler: Scheduler) -> None:
    """The scheduler must have been started without its dashboard."""
    token = secrets.token_hex(16)
    cookie = f"llme-{scheduler.http_server.port}"
    pages = scheduler.http_application

    @cache
    def start_dashboard() -> None:
        """Importing Bokeh takes a second, and most runs are not watched."""
        from distributed.dashboard.scheduler import connect

        connect(pages, scheduler.http_server, scheduler)

    class Entrance(web.RequestHandler):
        def get(self) -> None:
            start_dashboard()
            self.set_cookie(cookie, token, httponly=True, samesite="Lax")
            self.redirect("status")

    class HasEntered(routing.Matcher):
        def match(self, request: HTTPServerRequest) -> dict[str, Any] | None:
            given = request.cookies[cookie].value if cookie in request.cookies else ""
            return {} if secrets.compare_digest(given.encode(), token.encode()) else None

    rules = [(f"/{token}", Entrance), (HasEntered(), pages), ("/health", pages), (".*", _Refusal)]
    scheduler.http_server.request_callback = web.Application(rules)  # type: ignore[arg-type]
    scheduler.set_metadata([_TOKEN], token)


class _Refusal(web.RequestHandler):
    def prepare(self) -> None:
        self.set_status(403)
        self.finish("Open the dashboard by the link that llme printed.")
