import pytest

from imagebuilder.verify.checks.static import CONTENT_CHECKS
from tests.support.images import symlink
from tests.support.scenes import SITE, only_error, severities

# Put together here, so that no scanner takes this file for a leak.
VALUE = "Zq7" * 12
HF_SHAPED = "hf" + "_" + VALUE


@pytest.mark.parametrize(
    "path",
    [
        "/cache/lock_module_moe",
        "/cache/build/module_moe/lock",
        "/cache/build/module_moe/build/.ninja_lock",
        "/root/.aiter/build/pa/lock",
        "/home/me/.mori/jit/gfx942/.ep.hsaco.lock",
        "/tmp/mori_jit_1/.shmem.bc.lock",
        "/root/.cache/torch_extensions/py311/op/lock",
        f"{SITE}/aiter/jit/build/lock_module_moe",
    ],
)
def test_a_jit_lock(scene, path):
    scene.files[path] = ""
    assert only_error(scene.check("jit-locks", env={"AITER_JIT_DIR": "/cache"})).path == path


def test_the_flock_files_of_aiters_flydsl_cache_hold_nothing(scene):
    scene.files |= dict.fromkeys([f"{SITE}/aiter/jit/flydsl_cache/moe_1a/2b.lock", "/cache/flydsl/moe/3c.lock"], "")
    scene.files["/cache/build/flydsl_moe/lock"] = ""
    assert only_error(scene.check("jit-locks", env={"AITER_JIT_DIR": "/cache"})).path == "/cache/build/flydsl_moe/lock"


def test_other_locks_and_a_warm_cache_are_fine(scene):
    names = ["/var/lib/dpkg/lock", "/root/.cache/uv/.lock", "/cache/build/lock_free.h", "/cache/lock/x", "/cache/m.so"]
    scene.files |= dict.fromkeys([*names, "/cache/Cargo.lock"], "")
    assert scene.check("jit-locks", env={"AITER_JIT_DIR": "/cache", "MORI_JIT_CACHE_DIR": "/"}) == []


@pytest.mark.parametrize(
    "config",
    [
        {"env": {"HF_TOKEN": VALUE}},
        {"env": {"HF_TOKEN": HF_SHAPED}},
        {"env": {"aws_secret_access_key": VALUE}},
        {"env": {"INNOCENT": HF_SHAPED}},
        {"env": {"PIP_INDEX_URL": f"https://me:{VALUE}@index.example/simple"}},
        {"labels": {"source": f"https://{VALUE}@git.example/repo"}},
        {"history": [f"RUN |2 JOBS=4 HF_TOKEN={HF_SHAPED} /bin/sh -c make"] * 9},
        {"history": [f'ENV NGC_API_KEY="{VALUE}"']},
        {"history": [f"RUN curl -H 'Authorization: Bearer {VALUE}' https://files.example"]},
        {"history": [f"RUN curl https://files.example/x?a=1&token={VALUE}"]},
        {"history": [f"RUN tool login --password {VALUE}"]},
        {"history": [f"RUN tool login --token={VALUE}"]},
    ],
)
def test_a_credential_is_reported_once_and_never_shown(scene, config):
    error = only_error(scene.check("credentials", **config))
    assert VALUE[:6] not in repr(error)


def test_what_real_bases_hold_is_no_credential(scene):
    env = {
        "GPG_KEY": "A035C8C19219BA821ECEA86B64E628F8D684696D",
        "SCCACHE_S3_NO_CREDENTIALS": "0",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "true",
        "HF_TOKEN": "",
        "VLLM_API_KEY": "EMPTY",
        "GOOGLE_APPLICATION_CREDENTIALS": "/run/secrets/google.json",
        "TOKENIZERS_PARALLELISM": "false",
    }
    history = [
        "RUN --mount=type=secret,id=aws-credentials,target=/root/.aws/credentials,required=false make",
        "RUN |2 HF_TOKEN= SCCACHE_S3_NO_CREDENTIALS=0 /bin/sh -c export TOKEN=$(cat /run/secrets/t)",
        "RUN git clone https://oauth2:${TOKEN}@git.example/a ssh://git@git.example/b https://git.example:8443/c@main",
        'RUN login --password-stdin --token "$TOKEN"',
        "ARG HF_TOKEN",
    ]
    assert scene.check("credentials", env=env, history=history) == []


@pytest.mark.parametrize(
    ("real", "others", "env"),
    [
        ("/home/app/.ssh/id_ed25519", {"/home/app/.ssh/id_ed25519": VALUE}, {}),
        ("/work/.netrc", {"/work/.netrc": VALUE}, {"HOME": "/work/"}),
        ("/opt/login", {"/opt/login": VALUE, "/root/.netrc": symlink("/opt/login")}, {}),
        ("/data/.netrc", {"/data/.netrc": VALUE, "/home/app": symlink("/data")}, {}),
        ("/etc/ssh/ssh_host_rsa_key", {}, {}),  # A later layer has removed it.
    ],
)
def test_such_a_file_fails_if_a_locked_part_put_it_in_any_layer(scene, real, others, env):
    def ask(subject):
        subject.added_files = dict.fromkeys([real, "/opt/tool/tests/.netrc", "/root/.ssh/id_rsa.pub"], "tool")
        return list(CONTENT_CHECKS["credentials"](subject))

    scene.files |= {**others, "/root/.pypirc": VALUE}
    findings = scene.ask(ask, env=env)
    assert severities(findings) == ["error", "warning"]
    assert only_error(findings).component == "tool"


def test_files_that_usually_hold_one_warn(scene):
    scene.files |= {"/root/.netrc": VALUE, "/root/.ssh/id_ed25519.pub": "public", "/root/.pypirc": ""}
    assert severities(scene.check("credentials")) == ["warning"]
