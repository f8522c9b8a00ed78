"""InferenceX configs, srt-slurm recipes and our own recipes."""

import pytest

PINNED = "team/app:v1@<digest>"
SCRIPT = "benchmarks/single_node/fixed_seq_len/m_fp8_h200.sh"


def entry(arm, image=PINNED):
    return (
        f"m-fp8-h200:\n  image: {image}\n  model-prefix: m\n  runner: h200\n  precision: fp8\n  framework: vllm\n"
        f"  scenarios:\n    fixed-seq-len:\n    - search-space:\n      - {arm}\n"
    )


def recipe(rest="", container=PINNED, dynamo="{install: false}", name="job"):
    return f"name: {name}\nmodel:\n  container: {container}\nresources: {{gpu_type: h200}}\ndynamo: {dynamo}\n{rest}"


@pytest.mark.parametrize(
    "image",
    [
        PINNED,
        "nvcr.io#team/app:<digest>",
        "nvcr.io#team/app:1  #! image-no-digest",
        "a/b:nightly-<commit>  #! image-no-digest",
    ],
)
def test_entry_image(check, image):
    check({"configs/master.yaml": entry("{tp: 8}", image)})


def test_merged_entries_and_second_images(check):
    arm = "prefill: {additional-settings: [PREFILL_IMAGE=team/other:1]}  #! image-no-digest"
    check(
        {
            "configs/master.yaml": entry(arm).replace("h200:", "h200: &first")
            + "second:\n  <<: *first\n  image: a/b:2  #! image-no-digest"
        }
    )


@pytest.mark.parametrize(
    ("declared", "script", "rule"),
    [
        ("1.10", "pip install lmcache==1.10.0", ""),
        ("1.10", "pip install lmcache==1.1", "version-mismatch"),
        ("0.5.3", "pip install LMCache==0.5.3+rocm7.2", ""),
        ("0.5.3+rocm7.1", "pip install lmcache==0.5.3+rocm7.2", "version-mismatch"),
        ("2", "case $X in a) V=1;; b) V=2;; esac; pip install lmcache==$V", ""),
        ("ab12ab12", "git clone https://example.org/LMCache.git; cd LMCache; git checkout <commit>", ""),
        (
            "ffff1234",
            "git clone https://example.org/LMCache.git; cd LMCache; git checkout <commit>",
            "version-mismatch",
        ),
        ("0.5", "git clone https://example.org/LMCache.git; cd LMCache; git checkout <commit>", "unknown"),
        ("0.5", "pip install lmcache==$V", "unknown"),
        ("0.5", "true", "unknown"),
        ("0.5", 'V=$(jq -r .version <<< "$KV_OFFLOAD_BACKEND_METADATA"); pip install lmcache==$V', ""),
        ("0.5", "pip install lmcache==${KV_OFFLOAD_BACKEND_VERSION:-0.4}", ""),
    ],
)
def test_declared_version(check, declared, script, rule):
    arm = f"kv-offload-backend: {{name: lmcache, version: {declared}}}" + (f"  #! {rule}" if rule else "")
    check(
        {
            "configs/master.yaml": entry(arm),
            SCRIPT: f"# audit: allow-file install-at-start -- not the subject\n{script}",
        }
    )


def test_the_script_of_an_entry_is_a_job(check):
    check({"configs/master.yaml": entry("{tp: 8}"), SCRIPT: "pip install a==1  #! install-at-start"})


@pytest.mark.parametrize(
    ("image", "container"),
    [
        (PINNED, '"docker.io#team/app:<digest>"'),
        (PINNED, "team/app:v1  #! image-no-digest"),
        (f"{PINNED}  #! image-mismatch", "team/app:v2  #! image-no-digest"),
        (f"{PINNED}  #! image-mismatch", "team/app:v1@sha256:" + "0" * 64),
        (PINNED, "some-alias  #! unknown"),
    ],
)
def test_entry_and_recipe_images(check, image, container):
    check(
        {
            "configs/master.yaml": entry("prefill: {additional-settings: [CONFIG_FILE=recipes/a/job.yaml]}", image),
            "benchmarks/multi_node/srt-slurm-recipes/a/job.yaml": recipe(container=container),
        }
    )


def test_a_recipe_that_is_elsewhere_is_unknown(check):
    check({"configs/master.yaml": entry("prefill: {additional-settings: [CONFIG_FILE=recipes/job.yaml]}  #! unknown")})


OVERRIDES = """
    base:
      name: job
      model: {container: team/app:v1@<digest>}
      resources: {gpu_type: h200}
      dynamo: {install: false}
      setup_script: absent.sh
    override_same: {setup_script: null}
    zip_override_two:
      setup_script: [null]
      model:
        container:
        - team/app:v1@<digest>
        - team/app:v2  #! image-no-digest
"""


@pytest.mark.parametrize(
    ("selector", "differs"),
    [("override_same", False), ("zip_override_two[0]", False), ("zip_override_two[1]", True), ("base", False)],
)
def test_selectors(check, selector, differs):
    arm = f'decode: {{additional-settings: ["CONFIG_FILE=recipes/job.yaml:{selector}"]}}'
    check({"configs/master.yaml": entry(arm, PINNED + "  #! image-mismatch" * differs), "recipes/job.yaml": OVERRIDES})


@pytest.mark.parametrize(
    ("alias", "rule"), [("pinned", ""), ("0.10", "image-no-digest"), ("file", "unknown"), ("other", "unknown")]
)
def test_aliases(check, alias, rule):
    site = f"containers:\n  pinned: {PINNED}\n  0.10: team/app:0.10\n  file: /images/app.sqsh\n"
    check({"srtslurm.yaml": site, "recipes/a/job.yaml": recipe(container=alias + (f"  #! {rule}" if rule else ""))})


def test_the_site_file_can_be_named(check, monkeypatch, tmp_path):
    monkeypatch.setenv("SRTSLURM_CONFIG", str(tmp_path / "site/lab.yaml"))
    check({"site/lab.yaml": f"containers: {{app: '{PINNED}'}}", "recipes/job.yaml": recipe(container="app")})


@pytest.mark.parametrize(
    "text",
    [
        recipe(dynamo="{version: 1.10, install: true}  #! install-at-start"),
        recipe(dynamo="{top_of_tree: true}  #! install-at-start git-branch"),
        recipe(dynamo="{hash: 1234e56}  #! install-at-start git-short-hash"),
        recipe(dynamo="{}", name="job  #! install-at-start"),
        recipe("frontend: {type: sglang}", dynamo="{}"),
        recipe(
            "identity: {frameworks: {dynamo: 1.1}}  #! version-mismatch", dynamo="{version: 1.10}  #! install-at-start"
        ),
        recipe("identity: {frameworks: {vllm: 1.1}}"),
        recipe("identity: {container: {image: 'team/app:v2'}}  #! image-mismatch"),
        recipe("benchmark:\n  command: |\n    set -e\n    uv pip install aiperf==1  #! install-at-start\n"),
        recipe("setup_script: tune.sh"),
        recipe("setup_script: absent.sh  #! missing-setup-script"),
    ],
)
def test_recipe(check, text):
    check({"recipes/job.yaml": text, "configs/patches/tune.sh": "ulimit -n 4096"})


@pytest.mark.parametrize(
    ("dynamo", "said"),
    [
        ("{top_of_tree: true}  #! install-at-start git-branch", "main (dynamo.top_of_tree)"),
        ("{source: {rev: refs/pull/7/head}}  #! install-at-start git-branch", "refs/pull/7/head (dynamo.source.rev)"),
        ("{source: {rev: v1.4.2, sha: <commit>}}  #! install-at-start", "ab12 (dynamo.source.sha)"),
        ("{source: {pypi: 1.4.2}}  #! install-at-start", "1.4.2 (dynamo.source.pypi)"),
    ],
)
def test_the_key_that_chooses_dynamo_is_named(check, dynamo, said):
    assert all(said in found.message for found in check({"recipes/job.yaml": recipe(dynamo=dynamo)}))


def test_a_setup_script_is_a_job(check):
    text = recipe(
        "setup_script: deps.sh  #! install-at-start\nidentity: {frameworks: {vllm: 1.0}}  #! version-mismatch"
    )
    check({"recipes/job.yaml": text, "configs/deps.sh": "pip install vllm==2.0  #! install-at-start"})


@pytest.mark.parametrize("path", ["job.yaml", "benchmarks/multi_node/srt-slurm-recipes/job.yaml"])
def test_a_setup_script_outside_a_checkout_is_unknown(check, path):
    check({path: recipe("setup_script: deps.sh  #! unknown")})


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("1p4d-tep4", "big-1p4d-dep4-tep4"),
        ("8k1k/low-latency", "gb200-fp4-8k1k"),
        ("gb200/gb300-baseline", "gb200-baseline"),
        ("mtp3-fast", "mtp-fast"),
        ("1p4d-tep4", "big-1p2d-tep4  #! name-mismatch"),
        ("ctx1_gen4_batch32", "ctx1_gen4_batch16  #! name-mismatch"),
    ],
)
def test_names(check, path, name):
    check({f"recipes/{path}.yaml": recipe(name=name)})


def test_own_recipes(check):
    text = """
        target: demo
        scripts: [tools/prepare.sh]
        services:
          server:
            command:
            - bash
            - -c
            - |
              set -e
              pip install a==1  #! install-at-start
          other: &other
            command: sh -c 'apt-get install -y b && serve ${{ ports.a }}'  #! install-at-start
            files:
              start.sh: |
                git -C ${{ model.path }} apply fix.patch  #! patch-at-start
            again: *other
        benchmark:
          command: [python3, -c, "print('pip install a')"]
    """
    check({"recipes/demo.yaml": text, "recipes/tools/prepare.sh": "pip install c==1  #! install-at-start"})


def test_other_yaml_is_left_alone(check):
    check({"a.sh": "true", "chart/values.yaml": "image: {{ .Values.x }}\n: [", "model.yaml": "model: {size: 1}"})
