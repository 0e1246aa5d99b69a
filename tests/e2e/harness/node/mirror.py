"""A copy of the API server's objects, which stays as it was while the server is away."""

from __future__ import annotations

import json
import threading
import urllib.request
from contextlib import suppress
from http.client import HTTPException

from ..kubernetes import ApiServer, Object, path
from ..processes import HarnessError


class Mirror:
    """Follows every object of one kind until `stopped` is set."""

    def __init__(self, server: ApiServer, kind: str, stopped: threading.Event) -> None:
        self._server = server
        self._kind = kind
        self._stopped = stopped
        self._objects: dict[str, Object] = {}
        threading.Thread(target=self._follow, daemon=True).start()

    def objects(self, namespace: str | None = None) -> list[Object]:
        return [each for each in list(self._objects.values()) if namespace in (None, each["metadata"]["namespace"])]

    def _follow(self) -> None:
        while not self._stopped.wait(0.2):
            with suppress(OSError, HTTPException, HarnessError, json.JSONDecodeError):
                self._list_and_watch()

    def _list_and_watch(self) -> None:
        api = self._server.api
        listed = self._server.get(self._kind)
        self._objects = {each["metadata"]["uid"]: each for each in listed["items"]}
        url = f"{api.base}{path(self._kind)}?watch=1&resourceVersion={listed['metadata']['resourceVersion']}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(0, api.tls))
        with direct.open(urllib.request.Request(url, headers=dict(api.headers or {}))) as events:
            for event in map(json.loads, events):
                if event["type"] == "ERROR":
                    return
                uid = event["object"]["metadata"]["uid"]
                if event["type"] == "DELETED":
                    del self._objects[uid]
                else:
                    self._objects[uid] = event["object"]
