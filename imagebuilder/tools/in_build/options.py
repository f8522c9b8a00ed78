"""Reading a command line of gcc, clang or nvcc."""

from __future__ import annotations

import os

from .entries import Uncacheable, named_files

_GPU_SOURCES = (".cu", ".hip")
_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C", *_GPU_SOURCES)
_LANGUAGES = ("c", "c++", "cu", "cuda", "hip")
_PREPROCESSOR = ("-D", "-U", "-I", "-isystem", "-iquote", "-idirafter", "-include")
_DEPENDENCY_SWITCHES = ("-MD", "-MMD", "-MP", "--generate-dependencies-with-compile")
_DEPENDENCY_FILE = ("-MF", "--dependency-output")
_DEPENDENCY_TARGET = ("-MT", "-MQ")
_PASSED_ON = (
    *("-Xclang", "-Xcompiler", "-Xptxas", "-Xcudafe", "-Xfatbin", "-Xassembler", "-Xlinker", "-mllvm"),
    *("-Xarch_host", "-Xarch_device"),
)
# These do something else than compile.
_OTHER_MODES = ("-E", "-S", "-M", "-MM", "-P", "-", "-v", "-###", "-fsyntax-only", "--dryrun", "-dryrun")
# These hide options, write further files, or read files that no option names.
_UNFORESEEABLE = (
    *("@", "-MJ", "-Wp,-M", "-Wa,-a", "-Xpreprocessor", "-aux-info", "-wrapper", "-dependency-file", "-header-include"),
    *("-fprofile", "-fauto-profile", "-fbranch-probabilities", "-coverage", "--coverage", "-ftest-coverage"),
    *("-gsplit-dwarf", "-save-", "--save-", "-keep", "--keep", "-time", "--time", "-fdump", "-fmodule", "-fdeps"),
    *("-fstack-usage", "-fcallgraph-info", "-ftime-trace", "-fopt-info", "-fsave-", "-foptimization-record"),
    *("--serialize-diagnostics", "-fdiagnostics-format=sarif", "-fdiagnostics-format=json-", "-fdirectives-only"),
    *("-fprebuilt-module", "-fcxx-modules", "-fthin-link", "-fpch-preprocess"),
)
# These put every macro, or the command line itself, into the object.
_RECORDING = ("-g3", "-ggdb3", "-fdebug-macro", "-frecord-", "-grecord-command-line")
# What configure, CMake and meson compile to look around: quicker than looking it up.
_PROBES = ("conftest.", "/CMakeScratch/", "/CMakeTmp/", "/meson-private/")


class Compilation:
    """A call that makes one object from one source. Raises Uncacheable for any other."""

    def __init__(self, arguments: list[str]) -> None:
        self.reading: list[str] = []
        """The arguments without those that say what to write."""
        self.compiling: list[str] = []
        """Those of `reading` that are not for the preprocessor alone."""
        self.macros: list[str] = []
        self.dependency_options: list[str] = []
        self.output = self.dependency_file = self.language = ""
        self.sources: list[str] = []
        if "-c" not in arguments or any(map(_is_unforeseeable, arguments)):
            raise Uncacheable
        remaining = arguments[::-1]
        while remaining:
            self._take(remaining.pop(), remaining)
        self._complete()

    @property
    def is_for_a_gpu(self) -> bool:
        return self.language in ("cu", "cuda", "hip") or self.sources[0].endswith(_GPU_SOURCES)

    @property
    def records_its_options(self) -> bool:
        return any(word.startswith(_RECORDING) for word in self.compiling)

    def _take(self, word: str, remaining: list[str]) -> None:
        def value_of(option: str) -> str:
            if word == option and not remaining:
                raise Uncacheable
            return remaining.pop() if word == option else word[len(option) :]

        if word == "-c":
            return
        if word in _DEPENDENCY_SWITCHES:
            self.dependency_options.append(word)
        elif word in _DEPENDENCY_FILE or word.startswith("-MF"):
            self.dependency_file = value_of("-MF" if word.startswith("-MF") else word)
        elif word.startswith(_DEPENDENCY_TARGET):
            self.dependency_options += [word[:3], value_of(word[:3])]
        elif word == "-o":
            self.output = value_of("-o")
        elif word in _PREPROCESSOR or word.startswith(("-D", "-U", "-I", "-isystem")):
            option = word if word in _PREPROCESSOR else next(filter(word.startswith, _PREPROCESSOR))
            value = value_of(option)
            self.reading += [word, value] if word == option else [word]
            if option in ("-D", "-U"):
                self.macros.append(option + value)
        else:
            words = [word, value_of(word)] if word in (*_PASSED_ON, "-x") else [word]
            # A further file for the assembler may include others.
            if word.startswith(("-Wa,", "-Xassembler")) and named_files(words):
                raise Uncacheable
            self.reading += words
            self.compiling += words
            if word.startswith("-x"):
                self.language = "".join(words)[2:]
            elif not word.startswith("-") and word.endswith(_SOURCES):
                self.sources.append(word)

    def _complete(self) -> None:
        if len(self.sources) != 1 or self.language not in ("", *_LANGUAGES):
            raise Uncacheable
        if any(probe in os.path.abspath(self.sources[0]) for probe in _PROBES):
            raise Uncacheable
        # `-oFILE` and `--output FILE` are rare, and look like options that are something else.
        if not self.output and any(word.startswith(("-o", "--output")) for word in self.compiling):
            raise Uncacheable
        self.output = self.output or os.path.splitext(os.path.basename(self.sources[0]))[0] + ".o"
        if os.path.islink(self.output) or (os.path.exists(self.output) and not os.path.isfile(self.output)):
            raise Uncacheable
        if self.dependency_options and not self.dependency_file:
            self.dependency_file = os.path.splitext(self.output)[0] + ".d"


def _is_unforeseeable(word: str) -> bool:
    """Also where nvcc hands the option on, as in `-Xcompiler=-fPIC,--coverage`."""
    inner = word.replace("=", ",").replace(" ", ",").split(",") if word.startswith("-X") or "," in word else []
    return word in _OTHER_MODES or any(piece.startswith(_UNFORESEEABLE) for piece in (word, *inner))
