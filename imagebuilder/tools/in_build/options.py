"""Reading a command line of gcc, clang or nvcc."""

from __future__ import annotations

import os

from .entries import Uncacheable, named_files

_GPU_SOURCES = (".cu", ".hip")
_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C", *_GPU_SOURCES)
_LANGUAGES = ("c", "c++", "cu", "cuda", "hip")
_PREPROCESSOR = ("-D", "-U", "-I", "-isystem", "-iquote", "-idirafter", "-include")
_DEPENDENCY_SWITCHES = ("-MD", "-MMD", "-MP", "--generate-dependencies-with-compile")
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
    """A call that makes one object from one source. Any other raises Uncacheable."""

    def __init__(self, arguments: list[str]) -> None:
        self.reading: list[str] = []
        """The arguments without those that say what to write."""
        self.compiling: list[str] = []
        """Those of `reading` that are not for the preprocessor alone."""
        self.macros: list[str] = []
        self.dependency_options: list[str] = []
        self.output = ""
        self.dependency_file = ""
        self.language = ""
        self.sources: list[str] = []
        if "-c" not in arguments or any(map(_is_unforeseeable, arguments)):
            raise Uncacheable
        remaining = arguments[::-1]  # Reversed, so that `pop` gives the next word.
        while remaining:
            self._take(remaining.pop(), remaining)
        self._complete()

    @property
    def is_for_a_gpu(self) -> bool:
        """Whether the source is CUDA or HIP."""
        return self.language in ("cu", "cuda", "hip") or self.sources[0].endswith(_GPU_SOURCES)

    @property
    def records_its_options(self) -> bool:
        """Whether the object will hold every macro, or the command line itself."""
        return any(word.startswith(_RECORDING) for word in self.compiling)

    def _take(self, word: str, remaining: list[str]) -> None:
        """Note one argument, and take its value from `remaining` if that is a word of its own."""
        if word == "-c":
            return
        if word in _DEPENDENCY_SWITCHES:
            self.dependency_options.append(word)
        elif word.startswith("-MF"):
            self.dependency_file = _value_of("-MF", word, remaining)
        elif word == "--dependency-output":
            self.dependency_file = _next_word(remaining)
        elif word.startswith(_DEPENDENCY_TARGET):
            option = word[:3]
            self.dependency_options += [option, _value_of(option, word, remaining)]
        elif word == "-o":
            self.output = _next_word(remaining)
        elif word in _PREPROCESSOR:
            self._take_for_preprocessor([word, _next_word(remaining)])
        elif word.startswith(("-D", "-U", "-I", "-isystem")):
            self._take_for_preprocessor([word])
        elif word in _PASSED_ON or word == "-x":
            self._take_for_compiler([word, _next_word(remaining)])
        else:
            self._take_for_compiler([word])

    def _take_for_preprocessor(self, words: list[str]) -> None:
        self.reading += words
        if words[0].startswith(("-D", "-U")):
            self.macros.append("".join(words))

    def _take_for_compiler(self, words: list[str]) -> None:
        first = words[0]
        # A further file for the assembler may include others.
        if first.startswith(("-Wa,", "-Xassembler")) and named_files(words):
            raise Uncacheable
        self.reading += words
        self.compiling += words
        if first.startswith("-x"):
            self.language = "".join(words)[2:]
        elif not first.startswith("-") and first.endswith(_SOURCES):
            self.sources.append(first)

    def _complete(self) -> None:
        """Fill in the compiler's default file names, and refuse what cannot be cached."""
        if len(self.sources) != 1 or self.language not in ("", *_LANGUAGES):
            raise Uncacheable
        if any(probe in os.path.abspath(self.sources[0]) for probe in _PROBES):
            raise Uncacheable
        if not self.output:
            # `-oFILE` and `--output FILE` are rare, and look like options that are something else.
            if any(word.startswith(("-o", "--output")) for word in self.compiling):
                raise Uncacheable
            self.output = os.path.splitext(os.path.basename(self.sources[0]))[0] + ".o"
        # Restoring replaces the output, which must not happen to a link or to /dev/null.
        is_special = os.path.exists(self.output) and not os.path.isfile(self.output)
        if is_special or os.path.islink(self.output):
            raise Uncacheable
        if self.dependency_options and not self.dependency_file:
            self.dependency_file = os.path.splitext(self.output)[0] + ".d"


def _value_of(option: str, word: str, remaining: list[str]) -> str:
    """Return an option's value, which is either the rest of its word or the next word."""
    if word == option:
        return _next_word(remaining)
    return word[len(option) :]


def _next_word(remaining: list[str]) -> str:
    if not remaining:
        raise Uncacheable
    return remaining.pop()


def _is_unforeseeable(word: str) -> bool:
    """Return whether an argument keeps us from knowing what the call reads or writes."""
    if word in _OTHER_MODES or word.startswith(_UNFORESEEABLE):
        return True
    # The option may be handed on, as in nvcc's `-Xcompiler=-fPIC,--coverage`.
    if word.startswith("-X") or "," in word:
        handed_on = word.replace("=", ",").replace(" ", ",").split(",")
        return any(option.startswith(_UNFORESEEABLE) for option in handed_on)
    return False
