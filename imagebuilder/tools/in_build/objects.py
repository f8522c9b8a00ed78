"""The cache in front of gcc, clang (and so hipcc) and nvcc.

Every call is preprocessed afresh, for the host and for each GPU. An object is taken from the cache
only if that gives the same text from the same files, and the same programs would compile it with
the same options. No file's time counts.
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

# Set for a compiler's children, so that a compiler which it calls in turn is not cached as well.
_NESTED = "IMAGEBUILDER_COMPILING"
# A pattern that starts with plain text is found several times as fast as one that starts with ^.
_LINE_MARKER = re.compile(rb'\n# \d+ "(.*)"[ \d]*$', re.MULTILINE)
_PRAGMA = re.compile(rb"#pragma (.*)")
_DEFINITION = rb"#[ \t]*define[ \t]+(?:%s)\b(.*)"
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
    """Restore an object from the cache, or compile it. `compiler` is the path of this stand-in."""
    real = entries.moved(compiler)
    env = entries.environment()
    try:
        if _NESTED in env or not os.path.isdir(entries.CACHE):
            raise Uncacheable
        if any(name in env for name in _OPTIONS_BY_VARIABLE):
            raise Uncacheable
        call = _CompilerCall(real, Compilation(sys.argv[1:]), {**env, _NESTED: "1"})
        key = call.key()
        is_restored = call.restore(key)
    except (Uncacheable, OSError, ValueError):
        entries.become(real, sys.argv, env)
    if is_restored:
        entries.end_as(0)
    entries.end_as(call.compile(key))


class _CompilerCall:
    """One compilation by one compiler, which may be in the cache."""

    def __init__(self, real: str, compilation: Compilation, env: dict[str, str]) -> None:
        self.real = real
        self.compilation = compilation
        self.env = env
        self.is_nvcc = real.endswith("nvcc")
        self.throwaway = _throwaway_folder()

    def key(self) -> str:
        """Return a key that covers all that the object depends on, or raise Uncacheable."""
        compilation = self.compilation
        with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
            plan = self._plan(scratch)
            text = b"\n" + self._preprocessed(scratch)
        if _reads_unseen_files(text):
            raise Uncacheable
        names = dict.fromkeys(_LINE_MARKER.findall(text))
        files = [entries.read(name) for name in map(os.fsdecode, names) if os.path.isfile(name)]
        if not files:
            raise Uncacheable
        place = [os.getcwd(), sys.argv[0], compilation.output, compilation.dependency_file]
        # The preprocessor's options show in the text, unless the object also records them.
        options = compilation.compiling
        if compilation.records_its_options:
            options = compilation.reading
        return entries.key_of(
            {
                "words": [self._steady(word) for word in (*place, *options, *compilation.dependency_options)],
                "variables": [self.env.get(name) for name in _VARIABLES],
                "plan": [self._steady(word) for word in plan],
                "programs": [entries.file_digest(path) for path in self._programs(plan)],
                "macros": _macros_in_pragmas(compilation.macros, text, b"\n".join(files)),
                "files": [entries.digest(content) for content in files],
                "text": entries.digest(self._with_steady_markers(text)),
            }
        )

    def restore(self, key: str) -> bool:
        """Write an entry's files and repeat its messages. Return whether there was one."""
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
        """Run the compiler, keep what it made, and return its status."""
        done = subprocess.run(sys.argv, executable=self.real, env=self.env, capture_output=True, close_fds=False)
        _show(done.stdout, done.stderr)
        if done.returncode == 0:
            self._keep(key, done.stdout, done.stderr)
        return done.returncode

    def _keep(self, key: str, printed: bytes, warnings: bytes) -> None:
        """Store the compiler's files and messages, if it wrote all the files that we expect."""
        output = self.compilation.output
        dependency_file = self.compilation.dependency_file
        if not os.path.isfile(output):
            return
        dependencies = None
        if dependency_file:
            if not os.path.isfile(dependency_file):
                return
            dependencies = self._steady_bytes(entries.read(dependency_file))
        entries.keep(key, (entries.read(output), dependencies, printed, warnings))

    def _plan(self, scratch: str) -> list[str]:
        """Return the words of the commands that the driver would run.

        In them, `-march=native` and the like are spelled out.
        """
        lines = self._dry_run(self.compilation.compiling, scratch)
        words = re.findall(r"""[^\s"']+""", "\n".join(lines))
        # These differ each time. clang's `-cuid` is a hash of its arguments, and so of `scratch`.
        changing = (scratch, "tmpxft_", "-cuid=")
        return [word for word in words if not any(part in word for part in changing)]

    def _dry_run(self, arguments: list[str], scratch: str) -> list[str]:
        switch = "--dryrun" if self.is_nvcc else "-###"
        done = self._ask([*arguments, "-c", "-o", f"{scratch}/out.o", switch], scratch)
        return os.fsdecode(done.stderr).splitlines()

    def _programs(self, plan: list[str]) -> list[str]:
        """Return the driver and what it would start or load, such as assemblers and plug-ins."""
        paths = [self.real, *entries.named_files(plan)]
        named_without_a_folder = [program for program in ("as", "gcc") if program in plan]
        for program in named_without_a_folder:
            path = shutil.which(program, path=self.env.get("PATH"))
            if path:
                paths.append(path)
        if self.is_nvcc:
            folder = os.path.dirname(self.real)
            beside = ("ptxas", "cudafe++", "fatbinary", "../nvvm/bin/cicc", "../nvvm/libdevice/libdevice.10.bc")
            paths += [f"{folder}/{name}" for name in beside]
        # Any of them may be a stand-in itself.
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
        """Return the text of each of nvcc's passes.

        Its own -E gives one pass of several, so the host compiler is called as nvcc would call it.
        """
        passes = []
        for line in self._dry_run(self.compilation.reading, scratch):
            if " -E " not in line:
                continue
            words = shlex.split(line[len("#$ ") :])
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
        """Replace the throwaway folder's name with one that is the same in every build."""
        return text.replace(self.throwaway, _THROWAWAY_NAME)

    def _with_steady_markers(self, text: bytes) -> bytes:
        """Do so in the line markers only. Elsewhere the name would reach the object."""
        if os.fsencode(self.throwaway) not in text:
            return text
        return _LINE_MARKER.sub(lambda marker: self._steady_bytes(marker[0]), text)

    def _steady_bytes(self, text: bytes) -> bytes:
        return text.replace(os.fsencode(self.throwaway), _THROWAWAY_NAME.encode())


def _throwaway_folder() -> str:
    """Return the throwaway folder that we work in, or else a name whose replacement does nothing."""
    found = _THROWAWAY.match(os.getcwd())
    if found:
        return found[0]
    return _THROWAWAY_NAME


def _reads_unseen_files(text: bytes) -> bool:
    """Return whether compiling this preprocessed text would read a file that is not in it."""
    joined = _BETWEEN_LITERALS.sub(b"", _LINE_MARKER.sub(b"", text))
    return _PRECOMPILED in text or bool(_READ_BY_THE_ASSEMBLER.search(joined))


def _macros_in_pragmas(macros: list[str], text: bytes, sources: bytes) -> list[str]:
    """Return those of the command line's macros that a #pragma may lead to.

    A pragma is preprocessed with its macros unexpanded. Other macros show in the text or not at
    all, so a version that is defined for every file recompiles only the files that use it.
    """
    waiting = set(_WORD.findall(b" ".join(_PRAGMA.findall(text))))
    if not (waiting and macros):
        return []
    definitions = sources.replace(b"\\\r\n", b"").replace(b"\\\n", b"")
    definitions += b"".join(b"\n#define " + os.fsencode(macro[2:]) for macro in macros)
    reached: set[bytes] = set()
    while waiting:
        reached |= waiting
        bodies = b" ".join(re.findall(_DEFINITION % b"|".join(waiting), definitions))
        if b"##" in bodies:  # It makes up names.
            return macros
        waiting = set(_WORD.findall(bodies)) - reached
    return [macro for macro in macros if _macro_name(macro) in reached]


def _macro_name(option: str) -> bytes:
    """Return the NAME in an option such as -DNAME=1, -DNAME(x)=x or -UNAME."""
    return os.fsencode(re.split(r"[=(]", option[2:])[0])


def _show(printed: bytes, warnings: bytes) -> None:
    for stream, text in ((sys.stdout, printed), (sys.stderr, warnings)):
        if text:
            stream.buffer.write(text)
            stream.flush()
