"""tarfile reads a long name or an extended header into memory whole, whatever size it claims."""

from __future__ import annotations

import tarfile
from typing import NoReturn

MAX_HEADER_BYTES = 2**20
MAX_PATH_LENGTH = 4096
_EXTENDED = (
    *(tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.SOLARIS_XHDTYPE),
    *(tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK),
)


class PastLimit(tarfile.TarError):
    """Of a kind that tarfile neither retries with another compression nor takes for the archive's end."""


class BoundedHeader(tarfile.TarInfo):
    """Pass it to tarfile.open as `tarinfo`."""

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        """The method that tarfile's source names for subclasses."""
        if self.type in _EXTENDED and not 0 <= self.size <= MAX_HEADER_BYTES:
            raise PastLimit(f"an extended header is past the limit of {MAX_HEADER_BYTES // 2**20} MiB")
        try:
            member: tarfile.TarInfo = super()._proc_member(archive)  # type: ignore[misc]
        except RecursionError:
            raise PastLimit("its extended headers follow each other without end") from None
        if max(len(member.name), len(member.linkname)) > MAX_PATH_LENGTH:
            raise PastLimit(f"a path is past the limit of {MAX_PATH_LENGTH} characters")
        if member.size < 0:  # Some versions would step back, and read the same header for ever.
            raise PastLimit(f"{member.name!r} has a negative size")
        member.pax_headers = {}  # They are applied by now, and tarfile keeps every member.
        return member

    def _proc_sparse(self, *_: object) -> NoReturn:
        """Its map would be read whole too."""
        raise PastLimit("it holds a sparse file, which is not supported")

    _proc_gnusparse_10 = _proc_sparse
