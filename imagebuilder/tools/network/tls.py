"""Connections of `requests` that trust what tools/network/trust.py says."""

from __future__ import annotations

import ssl
from functools import cached_property
from typing import Any

from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter

from imagebuilder.tools.network import trust


class Trusting(HTTPAdapter):
    """An adapter that checks servers against our own set of authorities."""

    def send(self, request: PreparedRequest, *arguments: Any, **options: Any) -> Response:
        """Send a request, and check the certificate unless the user has waived that for the host.

        This overrides what `requests` made of the environment, as it knows only two of the settings.
        """
        verify = not trust.is_insecure(request.url or "")
        return super().send(request, *arguments, **{**options, "verify": verify})

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        """Return the settings of a connection pool, with our TLS context if it is to verify."""
        host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
        if verify:
            return host, {**pool, "ssl_context": self._context}
        return host, pool

    @cached_property
    def _context(self) -> ssl.SSLContext:
        context = trust.context()
        self.add_to(context)
        return context

    def add_to(self, context: ssl.SSLContext) -> None:
        """Add the client's certificate to a new context. A subclass may add authorities too."""
        trust.show_client_certificate(context)
