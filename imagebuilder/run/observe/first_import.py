"""Makes a Python load the hook, even with -I or -S, in a virtual environment or with no variables.

Such Pythons skip the image's .pth files or its `sitecustomize`, but each imports
`encodings.aliases` as it starts. A container has this file as a package of that name, which Python
prefers to the module beside it. It takes on that module's contents, so nothing else changes.
"""

import builtins
import sys


class _FirstImport:
    """A finder that finds nothing. It loads the hook at the first import after Python has started."""

    @classmethod
    def find_spec(cls, *_arguments: object) -> None:
        # Python sets `open` when it is ready to run code.
        if not hasattr(builtins, "open"):
            return
        # A new list, because the import that called us is going through the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not cls]
        try:  # noqa: SIM105 (contextlib is not loaded yet)
            __import__("_imagebuilder_observer")
        except ImportError:
            pass  # The program has taken the standard library off sys.path.


if __name__ == "encodings.aliases":
    _real_file = __file__.rpartition("/")[0] + ".py"
    _loader = sys.modules["_frozen_importlib_external"].SourceFileLoader(__name__, _real_file)
    exec(_loader.get_code(__name__))
    sys.meta_path.insert(0, _FirstImport)
