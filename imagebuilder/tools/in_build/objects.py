"""The cache in front of gcc, clang (and so hipcc) and nvcc.

Every call is preprocessed afresh, for the host and for each GPU. An object is taken from the cache only if that gives
the same text from the same files, and the same programs would compile it with the same options. No time counts.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile

from . import entries
from .entries import Uncacheable
from .options import Compilation

_NESTED = "IMAGEBUILDER_COMPILING"
_LINE_MARKER = re.compile(rb'^# \d+ "(.*)"[ \d]*$', re.MULTILINE)
_PRAGMA = re.compile(rb"#pragma (.*)")
_DEFINITION = re.compile(rb"#[ \t]*define[ \t]+(\w+)(.*)")
_WORD = re.compile(rb"\w+")
# The assembler would read a file that the preprocessor never saw.
_READ_BY_THE_ASSEMBLER = re.compile(rb'\.inc(?:bin|lude\s*["\\])', re.IGNORECASE)
_BETWEEN_LITERALS = re.compile(rb'"\s*"')
# gcc would load a precompiled header, which need not have been made from the header beside it.
_PRECOMPILED = b"#pragma GCC pch_preprocess"
# Build back ends work in a folder with a new name each time, which is gone afterwards.
_THROWAWAY = re.compile(r"/tmp/[^/]+|.*/\.mesonpy-[^/]+")
_THROWAWAY_NAME = "/<throwaway folder>"
_VARIABLES = ("SOURCE_DATE_EPOCH", "LD_LIBRARY_PATH", "LD_PRELOAD")
_OPTIONS_BY_VARIABLE = ("DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES", "CCC_OVERRIDE_OPTIONS")


def main(compiler: str) -> None:
    """`compiler` is the path at which this stands in."""
    real, env = entries.moved(compiler), entries.environment()
    try:
        if _NESTED in env or not os.path.isdir(entries.CACHE) or any(name in env for name in _OPTIONS_BY_VARIABLE):
            raise Uncacheable
        call = _CompilerCall(real, Compilation(sys.argv[1:]), {**env, _NESTED: "1"})
        key = call.key()
        is_restored = call.restore(key)
    except (Uncacheable, OSError, ValueError):
        entries.become(real, sys.argv, env)
    entries.end_as(0 if is_restored else call.compile(key))


class _CompilerCall:
    def __init__(self, real: str, compilation: Compilation, env: dict[str, str]) -> None:
        self.real, self.compilation, self.env = real, compilation, env
        self.is_nvcc = real.endswith("nvcc")
        throwaway = _THROWAWAY.match(os.getcwd())
        self.throwaway = throwaway[0] if throwaway else _THROWAWAY_NAME

    def key(self) -> str:
        compilation = self.compilation
        with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
            plan = self._plan(scratch)
            text = self._preprocessed(scratch)
        if _reads_unseen_files(text):
            raise Uncacheable
        names = dict.fromkeys(map(os.fsdecode, _LINE_MARKER.findall(text)))
        files = {name: entries.read(name) for name in names if os.path.isfile(name)}
        if not files:
            raise Uncacheable
        steady_text = _LINE_MARKER.sub(lambda marker: self._steady_bytes(marker[0]), text)
        place = [os.getcwd(), sys.argv[0], compilation.output, compilation.dependency_file]
        options = compilation.reading if compilation.records_its_options else compilation.compiling
        return entries.key_of(
            {
                "words": [self._steady(word) for word in (*place, *options, *compilation.dependency_options)],
                "variables": [self.env.get(name) for name in _VARIABLES],
                "plan": [self._steady(word) for word in plan],
                "programs": [entries.file_digest(path) for path in self._programs(plan)],
                "macros": _macros_in_pragmas(compilation.macros, text, b"\n".join(files.values())),
                "files": [entries.digest(content) for content in files.values()],
                "text": entries.digest(steady_text),
            }
        )

    def restore(self, key: str) -> bool:
        entry = entries.load(key)
        if entry is None:
            return False
        made, dependencies, printed, warnings = entry
        entries.write(self.compilation.output, made)
        if dependencies is not None:
            here = dependencies.replace(_THROWAWAY_NAME.encode(), os.fsencode(self.throwaway))
            entries.write(self.compilation.dependency_file, here)
        _show(printed, warnings)
        return True

    def compile(self, key: str) -> int:
        """The compiler's status."""
        done = subprocess.run(sys.argv, executable=self.real, env=self.env, capture_output=True, close_fds=False)
        _show(done.stdout, done.stderr)
        output, listed = self.compilation.output, self.compilation.dependency_file
        if done.returncode == 0 and all(map(os.path.isfile, filter(None, (output, listed)))):
            dependencies = self._steady_bytes(entries.read(listed)) if listed else None
            entries.keep(key, (entries.read(output), dependencies, done.stdout, done.stderr))
        return done.returncode

    def _plan(self, scratch: str) -> list[str]:
        """The words of the commands that the driver would run, with `-march=native` and the like spelled out."""
        lines = self._dry_run(self.compilation.compiling, scratch)
        words = (word for line in lines for word in re.findall(r"""[^\s"']+""", line))
        # clang's `-cuid` is a hash of its arguments, and so of the scratch folder's name.
        return [word for word in words if not any(passing in word for passing in (scratch, "tmpxft_", "-cuid="))]

    def _dry_run(self, arguments: list[str], scratch: str) -> list[str]:
        switch = "--dryrun" if self.is_nvcc else "-###"
        done = self._ask([*arguments, "-c", "-o", f"{scratch}/out.o", switch], scratch)
        return os.fsdecode(done.stderr).splitlines()

    def _programs(self, plan: list[str]) -> list[str]:
        """The driver and what it would start or load: compilers, assemblers, plug-ins and device libraries."""
        paths = [self.real, *entries.named_files(plan)]
        paths += filter(None, (shutil.which(word, path=self.env.get("PATH")) for word in ("as", "gcc") if word in plan))
        if self.is_nvcc:
            folder = os.path.dirname(self.real)
            beside = ("ptxas", "cudafe++", "fatbinary", "../nvvm/bin/cicc", "../nvvm/libdevice/libdevice.10.bc")
            paths += [f"{folder}/{name}" for name in beside]
        paths += [entries.moved(os.path.realpath(path)) for path in paths]
        return list(filter(os.path.isfile, paths))

    def _preprocessed(self, scratch: str) -> bytes:
        reading = self.compilation.reading
        if self.is_nvcc:
            return self._preprocessed_for_nvcc(scratch)
        if self.compilation.is_for_a_gpu:
            sides = (["--cuda-host-only"], ["--cuda-device-only"])
            return b"".join(self._ask([*reading, *side, "-E", "-w"], scratch).stdout for side in sides)
        return self._ask([*reading, "-E", "-w", "-fpch-preprocess"], scratch).stdout

    def _preprocessed_for_nvcc(self, scratch: str) -> bytes:
        """Its own -E gives one pass of several, so the host compiler is called as nvcc would call it."""
        passes = []
        for line in self._dry_run(self.compilation.reading, scratch):
            words = shlex.split(line[len("#$ ") :]) if " -E " in line else []
            if self.compilation.sources[0] in words and words[-2] == "-o":
                done = subprocess.run(words[:-2], env=self.env, capture_output=True)
                if done.returncode:
                    raise Uncacheable
                passes.append(done.stdout)
        return b"".join(passes)

    def _ask(self, arguments: list[str], scratch: str) -> subprocess.CompletedProcess[bytes]:
        env = {**self.env, "TMPDIR": scratch}
        done = subprocess.run([sys.argv[0], *arguments], executable=self.real, env=env, capture_output=True)
        if done.returncode:
            raise Uncacheable  # The compiler will say what is wrong.
        return done

    def _steady(self, text: str) -> str:
        return text.replace(self.throwaway, _THROWAWAY_NAME)

    def _steady_bytes(self, text: bytes) -> bytes:
        return text.replace(os.fsencode(self.throwaway), _THROWAWAY_NAME.encode())


def _reads_unseen_files(text: bytes) -> bool:
    """Whether compiling this preprocessed text would read a file that is not in it."""
    joined = _BETWEEN_LITERALS.sub(b"", _LINE_MARKER.sub(b"", text))
    return _PRECOMPILED in text or bool(_READ_BY_THE_ASSEMBLER.search(joined))


def _macros_in_pragmas(macros: list[str], text: bytes, sources: bytes) -> list[str]:
    """Those of the command line's that a #pragma may lead to, since it is preprocessed with its macros unexpanded.

    The others show in the text or not at all, so a version that is defined for every file recompiles only its users.
    """
    waiting = _WORD.findall(b" ".join(_PRAGMA.findall(text)))
    if not (waiting and macros):
        return []
    given = b"".join(b"\n#define " + os.fsencode(macro[2:]) for macro in macros)
    bodies: dict[bytes, list[bytes]] = {}
    for name, body in _DEFINITION.findall(re.sub(rb"\\\r?\n", b"", sources) + given):
        bodies.setdefault(name, []).append(body)
    reached = set()
    while waiting:
        name = waiting.pop()
        if name not in reached:
            reached.add(name)
            body = b" ".join(bodies.get(name, ()))
            if b"##" in body:  # It makes up names.
                return macros
            waiting += _WORD.findall(body)
    return [macro for macro in macros if os.fsencode(re.split(r"[=(]", macro[2:])[0]) in reached]


def _show(printed: bytes, warnings: bytes) -> None:
    for stream, text in ((sys.stdout, printed), (sys.stderr, warnings)):
        if text:
            stream.buffer.write(text)
            stream.flush()
