"""An image's system packages, read from dpkg's and apt's files."""

from __future__ import annotations

import re

from imagebuilder.image.index.view import View


def system_packages(view: View) -> dict[str, str]:
    """Return the version of each installed package, by name."""
    packages = {}
    for paragraph in (view.read_text("/var/lib/dpkg/status") or "").split("\n\n"):
        fields = dict(re.findall(r"(?m)^(Package|Status|Version): (.*)$", paragraph))
        if fields.get("Status", "").endswith(" installed") and "Package" in fields:
            packages[fields["Package"]] = fields.get("Version", "")
    return packages


def apt_source_files(view: View) -> dict[str, str]:
    """Return the text of each file that lists apt's sources, by path."""
    paths = ["/etc/apt/sources.list", *sorted(view.walk("/etc/apt/sources.list.d"))]
    return {path: view.read_text(path) or "" for path in paths if path.endswith((".list", ".sources"))}


def apt_roots(view: View) -> list[str]:
    """Return the address of each apt source, ending in a slash."""
    text = re.sub(r"#.*", "", "\n".join(apt_source_files(view).values()))
    addresses = re.findall(r"https?://[^\s\]]+", text)
    return list(dict.fromkeys(address.rstrip("/") + "/" for address in addresses))
