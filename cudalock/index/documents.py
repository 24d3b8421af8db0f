"""Requirements files that an input includes by their address."""

from __future__ import annotations

import contextlib

from cudalock.core.findings import bad_input
from cudalock.core.redaction import redact
from cudalock.index.cache import index_cache
from cudalock.index.http import Http, network_error
from cudalock.index.network import Network

_BUCKET = "documents-v1"


def fetch_text(written: str, network: Network) -> str:
    """Fetch a small document.

    It is fetched each time. A copy is kept for offline solves, unless it holds a secret.
    """
    cache = index_cache()
    with contextlib.closing(Http(network)) as http:
        url = http.credentials.learn(written)
        if network.offline and (known := cache.get(_BUCKET, url)) is not None:
            return str(known)
        body = http.get(url, {}).body
    if body.lstrip().startswith(b"<"):
        fix = "name the raw file, and check whether the network wants you to sign in"
        raise network_error(url, "the answer is a web page, not a requirements file", fix)
    try:
        text = body.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise bad_input(f"{url} is not UTF-8 text") from None
    if redact(text) == text:
        cache.put(_BUCKET, url, text)
    return text
