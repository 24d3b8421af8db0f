"""The credentials in channels' URLs, inside py-rattler's worker process."""

from __future__ import annotations

import base64
import hashlib
from typing import NamedTuple
from urllib.parse import urlsplit

import rattler
from rattler.networking.middleware import (
    AddHeadersMiddleware,
    AuthenticationMiddleware,
    MirrorMiddleware,
    RetryMiddleware,
)

from cudalock.core.redaction import expand, redact
from cudalock.index.credentials import Login, split_login


class _Channel(NamedTuple):
    written: str
    """As the main process knows it."""
    public: str
    real: str
    login: Login | None


class Secrets:
    """py-rattler writes a channel's URL into caches and prefixes, so it sees only a public one."""

    def __init__(self) -> None:
        self._channels: list[_Channel] = []

    def __len__(self) -> int:
        return len(self._channels)

    def add(self, written: str) -> str:
        """Keep the secrets of a channel, and return the name or URL that py-rattler may see."""
        public = redact(written, values=False)
        if public == written and "${" not in written:
            return written
        real, login = split_login(expand(written).rstrip("/") + "/")
        if "://" not in real:  # a variable held a name on the default server
            real = rattler.Channel(real).base_url
        if "${" in public:  # that is no URL, so a name that cannot exist stands in
            public = f"http://{hashlib.sha256(real.encode()).hexdigest()[:16]}.invalid/channel"
        channel = _Channel(written.rstrip("/") + "/", rattler.Channel(public).base_url, real, login)
        if channel not in self._channels:
            self._channels.append(channel)
            self._channels.sort(key=lambda each: len(each.public), reverse=True)
        return channel.public

    def hide(self, text: str) -> str:
        for channel in self._channels:
            text = text.replace(channel.written, channel.public)
        return text

    def restore(self, text: str) -> str:
        for channel in self._channels:
            text = text.replace(channel.public, channel.written)
        return text

    def client(self) -> rattler.Client:
        if not self._channels:
            return rattler.Client.default_client()
        moved = {each.public: [each.real] for each in self._channels if each.real != each.public}
        layers = [AddHeadersMiddleware(self._headers), MirrorMiddleware(moved)]
        return rattler.Client([RetryMiddleware(3), *layers, AuthenticationMiddleware()])  # type: ignore[list-item]

    def _headers(self, host: str, path: str) -> dict[str, str] | None:
        for channel in self._channels:
            place = urlsplit(channel.public)
            if host.strip("[]") == place.hostname and path.startswith(place.path) and channel.login:
                pair = f"{channel.login.user}:{channel.login.password}".encode()
                return {"Authorization": f"Basic {base64.b64encode(pair).decode()}"}
        return None
