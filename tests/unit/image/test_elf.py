import io
import shutil
import subprocess

import msgspec
import pytest
from elftools.elf.elffile import ELFFile

from imagebuilder.image.binary.extract import extract, is_binary
from imagebuilder.image.binary.facts import BinaryFacts
from tests.support.kernels import compile_c

SOURCE = """
extern int data; void late(void); __attribute__((weak)) void maybe(void);
__attribute__((visibility("hidden"))) void hidden(void) {}
int shown(void) { late(); maybe(); return data; }
"""


def facts_of(data):
    return extract(io.BytesIO(data), len(data))


def system_file(name):
    found = subprocess.run(["gcc", f"-print-file-name={name}"], capture_output=True, text=True, check=True)
    return found.stdout.strip()


@pytest.mark.parametrize("name", ["libc.so.6", "libgcc_s.so.1", "ls"])
def test_real_files_read_as_pyelftools_reads_them(name):
    with open(shutil.which(name) or system_file(name), "rb") as file:
        facts = facts_of(file.read())
        elf = ELFFile(file)
        tags = list(elf.get_section_by_name(".dynamic").iter_tags())
        symbols = [s for s in elf.get_section_by_name(".dynsym").iter_symbols() if s["st_info"]["bind"] != "STB_LOCAL"]
        needs = elf.get_section_by_name(".gnu.version_r").iter_versions()
        needs = {library.name: [version.name for version in versions] for library, versions in needs}
    assert facts.kind == ("program" if name == "ls" else "library")
    assert facts.needed == [tag.needed for tag in tags if tag["d_tag"] == "DT_NEEDED"]
    assert facts.needed_versions == needs
    undefined = {s.name for s in symbols if s["st_shndx"] == "SHN_UNDEF" and s["st_info"]["bind"] != "STB_WEAK"}
    assert {name for name, _, _ in facts.imports()} == undefined
    defined = [symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF"]
    assert len(facts.export_keys) == 8 * len(defined)
    assert all(any(facts.exports(name, version) for version in ["", *facts.defined_versions]) for name in defined)
    assert not any(facts.exports(f"{name}_not") for name in defined)
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(facts), type=BinaryFacts) == facts


@pytest.mark.parametrize("hash_style", ["gnu", "sysv"])
def test_sections_are_not_needed(tmp_path, hash_style):
    flags = [f"-Wl,--hash-style={hash_style},-soname,libx.so.1,--enable-new-dtags,-rpath,$ORIGIN/a:/b,-z,lazy"]
    data = compile_c(tmp_path / "x.so", SOURCE, *flags).read_bytes()
    facts = facts_of(data[:40] + bytes(8) + data[48:])
    assert (facts.soname, facts.runpath, facts.rpath) == ("libx.so.1", "$ORIGIN/a:/b", None)
    assert sorted(facts.imports()) == [("data", "", False), ("late", "", True)]
    assert [name for name in ("shown", "hidden", "late") if facts.exports(name)] == ["shown"]


def test_a_symbol_that_is_kept_only_for_old_programs_does_not_serve_new_ones(tmp_path):
    (tmp_path / "versions").write_text("V1 { global: first; }; V2 { global: f; };")
    source = 'void first(void) {} void old(void) {} __asm__(".symver old, f@V2");'
    facts = facts_of(compile_c(tmp_path / "x.so", source, f"-Wl,--version-script={tmp_path}/versions").read_bytes())
    assert facts.defined_versions == ["V1", "V2"]
    assert [facts.exports("f", version) for version in ("", "V1", "V2")] == [False, False, True]


def test_separate_debug_information_is_no_library(tmp_path):
    library = compile_c(tmp_path / "x.so", SOURCE, "-g")
    subprocess.run(["objcopy", "--only-keep-debug", library], check=True)
    facts = facts_of(library.read_bytes())
    assert (facts.kind, facts.unreadable) == ("other", "")


def test_a_32_bit_file_is_for_another_machine(tmp_path):
    assert facts_of(compile_c(tmp_path / "x.so", SOURCE, "-m32").read_bytes()).machine == "i386"


@pytest.mark.parametrize("head", [b"", b"#!/bin/sh\n", b"CCOB is a word", b"\xa7\r\r\n\3\0\0\0", b"!<arch>\n"])
def test_other_files_are_left_alone(head):
    assert not is_binary(head)
