"""Real source distributions from PyPI."""

import re
import subprocess
import urllib.parse
import urllib.request


def download_sdist(name, version):
    """`pip download` would run the project's build backend."""
    page = f"https://pypi.org/simple/{name}/"
    with urllib.request.urlopen(page) as response:
        links = re.findall(r'href="([^"#]+)', response.read().decode())
    (link,) = (link for link in links if link.endswith(f"-{version}.tar.gz"))
    with urllib.request.urlopen(urllib.parse.urljoin(page, link)) as response:
        return response.read()


def unpack_sdist(name, version, folder):
    subprocess.run(
        ["tar", "-xz", "--strip-components=1", "-C", folder], input=download_sdist(name, version), check=True
    )
