"""Reads what an image's torch was built for from its own files."""

from __future__ import annotations

import re
from dataclasses import dataclass

from imagebuilder.image.contents.python import Python


@dataclass
class Torch:
    """An installed torch."""

    folder: str
    version: str
    builds: dict[str, str]
    """The evidence for each of `nvidia`, `amd` and `cpu` that has any. An intact torch has one."""
    cuda_major: str | None

    @property
    def release(self) -> str:
        """The major and minor version, such as `2.11`."""
        return ".".join(re.findall(r"\d+", self.version)[:2])


def find_torch(python: Python | None) -> Torch | None:
    """Return the torch that a Python has, if any."""
    if python is None or "torch" not in python.distributions:
        return None
    distribution = python.distributions["torch"]
    folder = f"{distribution.site}/torch"
    text = python.view.read_text(f"{folder}/version.py") or ""
    stated = dict(re.findall(r"""(?m)^(cuda|hip)\b[^=\n]*=\s*['"]?([\w.-]+)""", text))
    label = distribution.version.partition("+")[2]
    builds = {}
    for vendor, name, label_pattern in (("nvidia", "cuda", r"cu\d"), ("amd", "hip", "rocm")):
        if stated.get(name, "None") != "None":
            builds[vendor] = f"torch.version.{name} is {stated[name]}"
        elif python.view.stat(f"{folder}/lib/libtorch_{name}.so"):
            builds[vendor] = f"it has libtorch_{name}.so"
        elif re.match(label_pattern, label):
            builds[vendor] = f"its version ends in +{label}"
    states_both = len(stated) == 2
    if not builds and (label.startswith("cpu") or states_both):
        builds["cpu"] = "it has neither a CUDA nor a HIP version"
    return Torch(folder, distribution.version, builds, _cuda_major(stated.get("cuda", ""), label))


def _cuda_major(stated: str, label: str) -> str | None:
    """Return `12` for the stated version `12.8`, or else for the label `cu128`."""
    found = re.match(r"(\d\d)", stated) or re.match(r"cu(\d\d)", label)
    if found is None:
        return None
    return found[1]
