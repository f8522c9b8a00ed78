import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from imagebuilder.audit.auditor import audit_paths

U = "https://example.org/team/tool.git"

GIT = [
    f"git clone {U}  #! git-branch",
    f"git clone {U} && cd tool && git checkout <commit>",
    f"git clone -b main {U} a\ngit -C a reset --hard <commit>",
    f"git clone {U} a\ngit --git-dir=a/.git --work-tree=a checkout <commit>",
    f"git clone {U} a\ngit clone {U} b  #! git-branch\ngit --git-dir a/.git --work-tree a checkout <commit>",
    f"git clone --depth=1 -b v1.2.3 {U}  #! git-tag",
    f"git clone -b release/2.5 {U}  #! git-branch",
    f"git clone -b v1.2.x {U}  #! git-branch",
    f"git clone {U}\ncd tool\ngit checkout 1e3a5b7  #! git-short-hash",
    f"git clone {U}\ncd tool\ngit checkout <commit>\ngit checkout -- setup.py\ngit checkout -b mine",
    f"git clone {U}\ncd tool\ngit checkout <commit>\ngit pull origin main  #! git-branch",
    f"git clone {U} a  #! git-branch\ngit clone {U} b\ncd b && git checkout <commit>",
    f"git clone {U} a  #! git-branch\n(cd elsewhere && git checkout <commit>)",
    f"git clone {U} a  #! git-branch\nrm -rf a\ngit clone {U} a\ngit -C a checkout <commit>",
    f'D=$(mktemp -d)\ngit clone {U} "$D"\npushd "$D"\ngit switch --detach <commit>',
    f"git init a && cd a && git fetch --depth 1 {U} <commit> && git checkout FETCH_HEAD",
    f"git clone {U} && cd tool\ngit fetch origin pull/7/head:pr  #! git-branch\ngit checkout pr",
    f'git clone -b v1.0 {U} && test "$(git -C tool rev-parse HEAD)" = <commit>',
    f'git clone {U} && cd tool\ngit checkout "$REF"  #! unknown',
    f'REF="${{A:-${{B:-main}}}}"  #! git-branch\ngit clone -b "$REF" {U}',
    f': "${{REF:=dev}}"  #! git-branch\ngit clone --branch=$REF {U}',
    f"if a; then\n git clone {U}  #! git-branch\nelse\n git clone {U} && git -C tool checkout <commit>\nfi",
    f"if a; then git clone {U}; else git clone --depth 9 {U}; fi\ngit -C tool checkout <commit>",
    f"R=main\nif a; then R=<commit>; else R=<commit>; fi\ngit clone {U}\ngit -C tool checkout $R",
    f"R=<commit>\nif a; then\n R=main  #! git-branch\nfi\ngit clone {U}\ngit -C tool checkout $R",
    f"R=<commit>\n(R=main)\nf() {{ local R=dev; }}\nf\ngit clone {U}\ngit -C tool checkout $R",
    f'R=<commit>\nif [ -n "$R" ]; then git clone {U}; git -C tool checkout $R; else git clone {U}; fi',
    f"R=<commit>\nwhile getopts r: o; do case $o in r) R=$OPTARG;; esac; done\ngit clone {U}\ngit -C tool checkout $R",
    f'get() {{ git clone "$1" "$2"; git -C "$2" checkout "$3"; }}\nget {U} a <commit>\nget {U} b main  #! git-branch',
    f'get() {{ git clone "$1" x; cd x; shift; git checkout "$1"; }}\nget {U} dev  #! git-branch',
    f"git clone -b results {U} && cd tool && git commit -am x && git push",
    "git checkout main && git pull",
    f"git clone --no-checkout {U}  #! git-branch\ncd tool && git sparse-checkout set a && git checkout",
    'fetch() { git clone "$@"; }',
    f'C=""\nif [ -n "$C" ]; then git init a; git -C a fetch {U} $C; git -C a checkout FETCH_HEAD; fi',
    f"A=release\nB=2\nR=$A/$B/next  #! git-branch\ngit clone -b $R {U} $HOME/$A/src",
    f"git clone {U} $HOME/$USER/src && cd ${{HOME}}/${{USER}}/src && git checkout <commit>",
    "git submodule update --init --remote  #! git-branch",
    f"git clone {U} && cd tool\ngit checkout <commit> || true  #! swallowed-checkout",
    f"git clone {U}\n(cd tool && git checkout <commit>) 2>/dev/null || echo oops  #! swallowed-checkout",
    f"git clone {U} && cd tool\ngit checkout <commit> && make 2>&1 | tee log || :  #! swallowed-checkout",
    f"git clone {U} && cd tool\ngit checkout <commit> && {{ make clean || true; }} && make",
    f"git clone {U} && cd tool\nmake clean || true && git checkout <commit>",
    f"git clone {U} && cd tool\ngit checkout <commit> || {{ echo oops; exit 1; }} || true",
    f"git clone {U} && cd tool\ngit checkout <commit> || git checkout main  #! git-branch",
]

PIP = [
    "pip install a==1.0 'b[x] == 2' ./local dist/*.whl -e . --no-deps",
    "pip install a  #! pip-unpinned",
    "sudo -H python3.12 -m pip install -U 'a>=1'  #! pip-unpinned",
    "uv pip install --python /usr/bin/python3 'a==1.*'  #! pip-unpinned",
    "pip install a>=1.0  #! pip-unpinned",
    "pip install \\\n  a==1 \\\n  b  #! pip-unpinned",
    'PIP="python3 -m pip"\n$PIP install a  #! pip-unpinned',
    '"$PYTHON" -m pip install a  #! pip-unpinned',
    '"$VENV/bin/pip" install a  #! pip-unpinned',
    "agentic_pip_install --quiet a  #! pip-unpinned",
    'retry() { for i in 1 2; do "$@" && return; done; }\nretry pip install a  #! pip-unpinned',
    'for p in a==1 b; do  #! pip-unpinned\n pip install "$p"\ndone',
    'SPEC="${SPEC:-a}"  #! pip-unpinned\npip install "$SPEC"',
    'pip install "a==$VERSION"',
    "pip install a\u00a0b  #! unknown",
    f"for n in {' '.join(map(str, range(40)))}; do pip install a==$n; done  #! unknown",
    'pip install "$PACKAGES"  #! unknown',
    'helper() { pip install "$@"; }',
    "helper() { pip install a; }  #! pip-unpinned",
    "pip install --no-index --find-links /wheels a",
    "pip install --require-hashes -r elsewhere.txt",
    "pip install -r elsewhere.txt  #! unknown",
    "pip install -c elsewhere.txt a  #! unknown",
    "cat > r.txt <<END\na==1\nb\nEND\npip install -r r.txt  #! pip-unpinned",
    "pip install --pre torch --index-url https://example.org/whl/nightly/cpu  #! pip-nightly",
    "pip install torch==2.9.0.dev20260101 -i https://example.org/whl/nightly/cpu  #! pip-nightly",
    "pip install types-a==2.0.20260101 b==1 --extra-index-url https://example.org/nightly",
    "pip install a==1.0.dev3",
    f"pip install git+{U}  #! git-branch",
    f"pip install 'tool @ git+{U}@v1.0#subdirectory=py'  #! git-tag",
    f"pip install git+ssh://git@example.org/tool.git@<commit> git+{U}@<commit>",
    "pip install https://example.org/a-1-py3-none-any.whl  #! download-unchecked",
    "pip install 'https://example.org/a-1-py3-none-any.whl#sha256=<sum>'",
    "# pip install a\necho pip install a\ncat <<END\npip install a\nEND\ncommand -v pip\npip install --help | grep x",
    "bash -c 'set -e\n pip install a'  #! pip-unpinned",
    'srun --nodes 1 bash -lc "cd /x && \\\n pip install a"  #! pip-unpinned',
    "bash <<END\ntrue\npip install a  #! pip-unpinned\nEND",
    "srun --partition gh pip install a  #! pip-unpinned",
    'C=$(podman run -d -e HF_TOKEN team/app@<digest>)\npodman exec $GIT_ARGS "$C" pip install a  #! pip-unpinned',
    "eval 'pip install a'  #! pip-unpinned",
    'ARCH="${ARCH:-gfx942;gfx950}"\npip install a  #! pip-unpinned',
    "if true; then\n pip install a==1 ) (  #! unknown\nfi",
]

DOWNLOADS = [
    'curl -LO https://example.org/a.tgz\nsha256sum a.tgz | grep -q "$SUM"',
    'curl -L https://example.org/a.tgz | tee a.tgz | sha256sum | grep -q "$SUM"',
    "curl -fsSL https://example.org/install.sh | sudo -E sh -s -- -y  #! download-unchecked",
    'bash -c "$(curl -fsSL https://example.org/install.sh)"  #! download-unchecked',
    "bash <(wget -qO- https://example.org/install.sh)  #! download-unchecked",
    "wget https://example.org/a.tgz  #! download-unchecked",
    "curl -L https://example.org/a.tgz | tar xz  #! download-unchecked",
    "curl -L https://example.org/a.tgz > a.tgz  #! download-unchecked",
    "curl -Lo a.tgz https://example.org/a.tgz\necho '<sum>  a.tgz' | sha256sum -c",
    "wget https://example.org/a.tgz  #! download-unchecked\nwget https://example.org/b.tgz\n"
    "sha256sum -c <<< '<sum> b.tgz'",
    "wget https://example.org/a.tgz  #! download-unchecked\nsha256sum a.tgz",
    "wget https://example.org/a.tgz\nsha256sum --check sums",
    'wget https://example.org/a.tgz\ngot=$(sha256sum a.tgz | cut -c-64)\n[ "$got" = <sum> ] || exit 1',
    "curl -O https://example.org/tool/tar.gz/<commit>",
    'curl -s "http://$HOST:8000/metrics" > m.txt\ncurl -s localhost:1/health\ncurl -so /dev/null https://example.org/',
    "curl -X POST https://example.org/hook -o out\ncurl https://example.org/a.json | python3 -m json.tool",
    "curl https://example.org/repo.gpg.key -o /etc/apt/repo.asc",
    'wget "$URL"  #! unknown',
]

IMAGES = [
    "docker run --rm -it --gpus all -e A=b -v /a:/b --ipc=host team/app:v1 serve  #! image-no-digest",
    "docker run --rm team/app:v1@<digest> bash",
    'IMAGE="${IMAGE:-team/app:nightly-<commit>}"  #! image-no-digest\ndocker pull "$IMAGE"\ndocker run $FLAGS "$IMAGE"',
    'docker run "$IMAGE"  #! unknown',
    "docker build -t team/mine . && docker run team/mine:latest",
    "docker run mine  #! unknown",
    "docker buildx create --driver remote unix:///run/buildkitd.sock",
    "enroot import -o a.sqsh docker://nvcr.io#team/app:1  #! image-no-digest\nsrun --container-image=a.sqsh true",
    "enroot import docker://nvcr.io#team/app:<digest>",
    "#!/bin/bash\n#SBATCH --container-image=team/app:1  #! image-no-digest",
    "docker run team/app@<digest> bash -c 'pip install a'  #! pip-unpinned",
    "docker build -t x - <<END\nFROM ubuntu:24.04  #! image-no-digest\nRUN pip install a  #! pip-unpinned\nEND",
]

JOBS = [
    "pip install a==1  #! install-at-start",
    "python3 -c 'import a' || uv pip install -e /src  #! install-at-start",
    "apt-get update\napt-get -y install libnuma1  #! install-at-start",
    "curl -LsSf https://example.org/install.sh | sh  #! install-at-start download-unchecked",
    "git apply fix.patch  #! patch-at-start\ngit apply --check other.patch",
    "patch -p1 < fix.patch  #! patch-at-start",
    "D=$(python3 -c 'import vllm; print(vllm.__path__[0])')\nsed -i s/a/b/ $D/envs.cfg  #! patch-at-start",
    "sed -i s/a/b/ server.log\ncp a.py /results/",
    "cp fixed.py /usr/lib/python3/dist-packages/vllm/  #! patch-at-start",
    "cat > /tmp/x/sitecustomize.py <<END  #! patch-at-start\nimport a\nEND",
    "python3 - <<'END'  #! patch-at-start\nimport vllm, pathlib\npathlib.Path(vllm.__file__).write_text('')\nEND",
    "python3 - <<'END'\nimport vllm\nprint(vllm.__file__)\nEND",
    "bash /elsewhere/apply_patches.sh  #! patch-at-start",
    "python3 /configs/patches/numa_fix.py  #! patch-at-start",
    "unused() { pip install a==1; }",
]


@pytest.mark.parametrize("script", GIT + PIP + DOWNLOADS + IMAGES)
def test_script(check, script):
    check({"tool.sh": script})


@pytest.mark.parametrize("script", JOBS)
def test_job(check, script):
    check({"job.sh": f"{script}\npython3 -m sglang.launch_server --port 1 &\n"})


def test_a_pinned_install_is_fine_where_no_benchmark_starts(check):
    check({"setup.sh": "pip install a==1\napt-get install -y b\ngit apply fix.patch\nvllm --version"})


def test_requirement_files_are_followed(check):
    files = {
        "ci/install.sh": """
            pip install -r "$ROOT/requirements/pinned.txt"
            pip install -r requirements/loose.txt  #! pip-unpinned
            pip install -c requirements/pinned.txt Some_Name
            git clone https://example.org/other.git && cd other && git checkout <commit>
            pip install -r requirements/loose.txt  #! unknown
        """,
        "requirements/pinned.txt": "some-name==1 \\\n  --hash=sha256:<sum>\n-r pinned.txt  # itself",
        "requirements/loose.txt": f"-r pinned.txt\nb>=2 ; python_version > '3'\ngit+{U}@main  #! git-branch",
    }
    assert "b>=2 (in loose.txt)" in " ".join(each.message for each in check(files))


def test_a_job_is_followed_into_the_scripts_that_it_starts(check):
    check(
        {
            "job.sh": 'bash "$(dirname "$0")/prepare.sh" 1.0\nvllm serve m',
            "prepare.sh": 'source ./prepare.sh\npip install "a==$1"  #! install-at-start',
        }
    )


def test_an_image_that_another_script_builds_needs_no_digest(check):
    check({"a.sh": "docker run team/app:test", "b.sh": "docker build --tag team/app:test ."})


@pytest.mark.parametrize(
    "script",
    [
        "A=x\n" + "A=$A$A\n" * 80 + "pip install $A",
        "A=(x)\n" + 'A=("${A[@]}" "${A[@]}")\n' * 40 + 'pip install "${A[@]}"',
        "f0() { :; }\n" + "".join(f"f{n + 1}() {{ f{n}; f{n}; }}\n" for n in range(60)) + "f60\npip install a",
        "(" * 5000 + "pip install a" + ")" * 5000,
        'X=\'eval "$X"\'\neval "$X"; pip install a',
    ],
    ids=["long text", "long array", "many calls", "deep", "recursive"],
)
def test_a_script_that_blows_up_is_never_a_silent_pass(repository, tmp_path, script):
    repository({"big.sh": script})
    assert audit_paths([tmp_path]).findings


PIECES = [
    "git clone ",
    "git checkout ",
    "pip install ",
    "curl -O ",
    "docker run ",
    "bash -c ",
    "cd ",
    "eval ",
    "shift ",
]
PIECES += [
    "${A:-",
    "${",
    "}",
    "$A",
    '"',
    "'",
    "$(",
    ")",
    "(",
    "\n",
    " ",
    "&&",
    "||",
    "|",
    "<<A",
    "A=",
    "-r ",
    "-",
    "é",
    U,
]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_text_gives_findings_on_its_own_lines(tmp_path, text):
    (tmp_path / "any.sh").write_text(text)
    (tmp_path / "Dockerfile").write_text(f"FROM {text}\nARG {text}\nRUN {text}")
    for found in audit_paths([tmp_path]).findings:
        assert 1 <= found.place.line <= 3 * (text.count("\n") + 1) + 1
