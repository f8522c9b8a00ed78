"""What an image's torch was built for, by its own files."""

from __future__ import annotations

import re
from dataclasses import dataclass

from imagebuilder.image.contents.python import Python


@dataclass
class Torch:
    folder: str
    version: str
    builds: dict[str, str]
    """Each of `nvidia`, `amd` and `cpu` that something points to, with that evidence. A sound torch has one."""
    cuda_major: str | None

    @property
    def release(self) -> str:
        """`2.11`."""
        return ".".join(re.findall(r"\d+", self.version)[:2])


def find_torch(python: Python | None) -> Torch | None:
    if python is None or not (distribution := python.distributions.get("torch")):
        return None
    view, folder = python.view, f"{distribution.site}/torch"
    text = view.read_text(f"{folder}/version.py") or ""
    stated = dict(re.findall(r"""(?m)^(cuda|hip)\b[^=\n]*=\s*['"]?([\w.-]+)""", text))
    label = distribution.version.partition("+")[2]
    builds = {}
    for vendor, name, label_pattern in (("nvidia", "cuda", r"cu\d"), ("amd", "hip", "rocm")):
        if stated.get(name, "None") != "None":
            builds[vendor] = f"torch.version.{name} is {stated[name]}"
        elif view.stat(f"{folder}/lib/libtorch_{name}.so"):
            builds[vendor] = f"it has libtorch_{name}.so"
        elif re.match(label_pattern, label):
            builds[vendor] = f"its version ends in +{label}"
    if not builds and (label.startswith("cpu") or len(stated) == 2):
        builds["cpu"] = "it has neither a CUDA nor a HIP version"
    cuda = re.match(r"\d\d", stated.get("cuda", "")) or re.search(r"(?<=^cu)\d\d", label)
    return Torch(folder, distribution.version, builds, cuda[0] if cuda else None)
