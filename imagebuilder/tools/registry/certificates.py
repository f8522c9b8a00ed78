"""The certificates that Docker would trust and present when it talks to a registry."""

from __future__ import annotations

import os
import ssl
from pathlib import Path

from imagebuilder.common.errors import BadInput
from imagebuilder.tools.docker.config import config_folder
from imagebuilder.tools.network.tls import Trusting


class DockerCertificates(Trusting):
    """An adapter that also uses what Docker's certs.d folders have for one registry.

    These authorities add to the user's, since tokens and blobs often come from other hosts.
    """

    def __init__(self, registry: str) -> None:
        super().__init__()
        rootless = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "docker")
        roots = (Path("/etc/docker"), rootless, config_folder())
        self._folders = [root / "certs.d" / registry for root in roots]

    def add_to(self, context: ssl.SSLContext) -> None:
        """Add the registry's authorities and client certificates to a new context."""
        for folder in self._folders:
            if os.access(folder, os.R_OK):
                for file in sorted(folder.glob("*")):
                    _load(file, context)


def _load(file: Path, context: ssl.SSLContext) -> None:
    try:
        if file.suffix == ".crt":
            context.load_verify_locations(file)
        elif file.suffix == ".cert":
            context.load_cert_chain(file, file.with_suffix(".key"), password="")
    except PermissionError:  # The engine's own key may be for root alone.
        return
    except OSError as error:
        raise BadInput(
            f"cannot use the certificate {file}: {error.strerror}",
            hint="expected PEM: an authority's NAME.crt, or a client's NAME.cert and its plain NAME.key",
        ) from None
