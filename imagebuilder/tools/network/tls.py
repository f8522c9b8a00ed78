"""Connections of `requests` that trust what tools/network/trust.py says."""

from __future__ import annotations

import ssl
from functools import cached_property
from typing import Any

from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter

from imagebuilder.tools.network import trust


class Trusting(HTTPAdapter):
    def send(self, request: PreparedRequest, *arguments: Any, **options: Any) -> Response:
        """Whatever `requests` made of the environment, since it knows only two of the settings."""
        verify = not trust.is_insecure(request.url or "")
        return super().send(request, *arguments, **{**options, "verify": verify})

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
        return host, {**pool, "ssl_context": self._context} if verify else pool

    @cached_property
    def _context(self) -> ssl.SSLContext:
        context = trust.context()
        self.add_to(context)
        return context

    def add_to(self, context: ssl.SSLContext) -> None:
        """Further authorities, and the certificate to show."""
        trust.show_client_certificate(context)
