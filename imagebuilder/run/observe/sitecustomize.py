"""Loads the hook in a virtual environment, which reads none of the image's .pth files.

A container has this as a package in the standard library's folder. It hides any `sitecustomize`
of the image or the environment, so it ends by running that one in its own place.
"""

import os
import sys


def _run_hidden_module() -> None:
    # importlib.util has the same functions, and takes several milliseconds to import.
    machinery = sys.modules["_frozen_importlib_external"]
    library = os.path.dirname(os.path.dirname(__file__))
    beside = os.path.join(library, "sitecustomize.py")
    if os.path.exists(beside):
        spec = machinery.spec_from_file_location(__name__, beside)
    else:
        spec = machinery.PathFinder.find_spec(__name__, [folder for folder in sys.path if folder != library])
    if spec and spec.loader:
        module = sys.modules["_frozen_importlib"].module_from_spec(spec)
        sys.modules[__name__] = module
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    __import__("_imagebuilder_observer")
    _run_hidden_module()
