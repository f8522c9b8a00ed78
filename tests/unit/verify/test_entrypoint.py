import pytest

from imagebuilder.image.contents.entrypoint import effects_in, script_reader
from imagebuilder.image.image import open_image
from imagebuilder.store.workspace import Workspace
from tests.support.images import TinyImage, distribution_files, file, python_files, symlink

NVIDIA = """#!/bin/bash
shopt -s nullglob extglob
_SCRIPT_DIR="$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")"
declare -a _PARTS=( "${_SCRIPT_DIR}/entrypoint.d"/*@(.txt|.sh) )
for _file in "${_PARTS[@]}"; do
  case "${_file}" in
    *.txt) cat "${_file}";;
    *.sh)  source "${_file}";;
  esac
done
exec "$@"
"""
FILES = {
    "/usr/bin/tini": file(b"\x7fELF", 0o755),
    "/usr/bin/start": symlink("/entry"),
    "/opt/env.sh": "export SOURCED=1\n. /opt/env.sh\n",
    "/opt/plain.env": "PLAIN=1\n",
    "/opt/next": file('#!/usr/bin/env bash\nexport NEXT=1\nexec "$@"\n', 0o755),
    "/opt/nvidia/nvidia_entrypoint.sh": file(NVIDIA, 0o755),
    "/opt/nvidia/entrypoint.d/50-gpu-driver-check.sh": "if true; then export NVIDIA_CPU_ONLY=1; fi\n",
}
UNREAD = "?"
WRAPPER = "import os, sys\nos.environ['A'] = '1'\nos.execvp(sys.argv[1], sys.argv[1:])\n"
LAUNCHER = "#!/usr/local/bin/python3\nimport sys\nfrom boot.cli import main\nif True:\n    sys.exit(main())\n"


def package(code):
    files = distribution_files("boot", "1.0", {"boot/cli.py": code})
    return python_files() | files | {"/usr/bin/boot": file(LAUNCHER, 0o755)}


def found(tmp_path, argv, more):
    source = TinyImage(
        [FILES | more], env={"PATH": "/usr/local/bin:/usr/bin", "OPT": "/opt"}, runtime={"Entrypoint": argv}
    )
    with Workspace.open() as workspace:
        image = open_image(workspace, source.write_oci(tmp_path / "oci"))
        effects = effects_in(image.config, image.view(), script_reader(image))
    return " ".join(sorted(effects.names)) + UNREAD * bool(effects.unread)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ('export A=1 B="x y"\nC=2; export C\ndeclare -x D=1\nexec "$@"', "A B C D"),
        ('PATH=/opt/bin:$PATH\nown=1\nunset OPT\nexec "$@"', "OPT PATH"),
        ('A=1 exec env B=2 vllm serve "$@"', "A B"),
        ('. "$OPT/env.sh"\n[ -f /absent ] && source /absent\n"$@"', "SOURCED"),
        ("set -ea; . /opt/plain.env; exec serve", "PLAIN"),
        ('exec /opt/next "$@"', "NEXT"),
        ('eval "$(conda shell.bash hook)"\nexec "$@"', UNREAD),
        ('export $(cat /opt/plain.env)\nexec "$@"', UNREAD),
        ('source "$HOME/.bashrc"\nexec "$@"', UNREAD),
        ('set -euo pipefail\n# export A=1\necho "export B=1"\nn=$(export C=1; id -u)\nLC_ALL=C ls\nexec "$@"', ""),
    ],
)
def test_what_a_script_sets(tmp_path, script, expected):
    assert found(tmp_path, ["/entry"], {"/entry": file(f"#!/bin/bash\n{script}\n", 0o755)}) == expected


@pytest.mark.parametrize(
    ("argv", "more", "expected"),
    [
        (["tini", "-g", "--", "start"], {"/entry": file("#!/bin/sh\nexport A=1", 0o755)}, "A"),
        (["/usr/bin/env", "A=1", "/opt/next"], {}, "A NEXT"),
        (["/bin/bash", "-eo", "pipefail", "-c", 'source /opt/env.sh && exec "$@"', "--"], {}, "SOURCED"),
        (["sh", "/opt/env.sh"], {}, "SOURCED"),
        (["python3", "/e.py"], {"/e.py": "import os\nos.environ['A'] = '1'\nos.environ['B'] == '1'"}, "A"),
        (["python3", "-u", "/e"], {"/e": "import os\nfor k in 'AB':\n    os.environ[k] = '1'"}, UNREAD),
        (["python3", "/e.py"], {"/e.py": "subprocess.run(sys.argv[1:], env={**os.environ, 'A': '1'})"}, UNREAD),
        (["python3", "/e.py"], {"/e.py": "# os.environ['A'] = '1'\nenv = os.environ['B']\nrun(env)"}, ""),
        (["python3", "-c", WRAPPER], {}, "A"),
        (["python3", "-m", "boot"], {"/boot/__main__.py": WRAPPER}, "A"),
        (["python3", "-m", "boot.cli"], package(WRAPPER), "A"),
        (["boot"], package(WRAPPER), "A"),
        (["boot"], package("import os\nos.environ['FOR_ITSELF'] = '1'\nserve()"), ""),
        (["python3", "-m", "vllm.entrypoints.openai.api_server"], {}, ""),
        (["/e"], {"/e": file("#!/usr/bin/perl\n$ENV{A} = 1; exec @ARGV", 0o755)}, UNREAD),
        (["bash", "-lc"], {}, UNREAD),
        (["conda", "run", "-n", "serving"], {}, UNREAD),
        (["/opt/nvidia/nvidia_entrypoint.sh"], {"/opt/nvidia/entrypoint.d/99.sh": "export A=1"}, "A"),
        (["/opt/nvidia/nvidia_entrypoint.sh"], {}, ""),
        (["vllm", "serve"], {}, ""),
        (["/bin/bash", "-c"], {}, ""),
        (None, {}, ""),
    ],
)
def test_how_an_entrypoint_reaches_it(tmp_path, argv, more, expected):
    assert found(tmp_path, argv, more) == expected


@pytest.mark.parametrize("argv", [["/large"], ["sh", "-c", ". /large"]])
def test_a_script_that_is_too_large_to_read_is_not_taken_for_harmless(tmp_path, argv):
    large = file("#!/bin/sh\nexport A=1\n" + "#" * 2**20, 0o755)
    assert UNREAD in found(tmp_path, argv, {"/large": large})
