import pytest

FOUND = "  #! model-no-revision"


@pytest.mark.parametrize(
    "script",
    [
        f'if [ -d "$P" ]; then\n hf download "$MODEL" --local-dir "$P"{FOUND}\nelse\n hf download "$MODEL"{FOUND}\nfi',
        f"huggingface-cli download --resume-download team/m config.json{FOUND}",
        f'"$AIPERF_HF_CLI" download --repo-type dataset "$dataset"{FOUND}',
        f"python3 -m huggingface_hub.commands.huggingface_cli download team/m{FOUND}",
        f"uvx --from huggingface_hub hf download team/m{FOUND}",
        f"HF_HUB_ENABLE_HF_TRANSFER=1 timeout 60 srun -N1 hf download team/m{FOUND}",
        f'P=$(hf download team/m --quiet){FOUND}\nexport Q="$(hf download team/q | tail -1)"{FOUND}',
        f"P=$(python3 -c 'print(snapshot_download(repo_id=\"team/m\"))'){FOUND}",
        f"modelscope download --model team/m --local_dir m{FOUND}",
        f'REV="${{REV:-main}}"{FOUND}\nhf download team/m --revision "$REV"',
        f"hf download team/m --revision=v1.0{FOUND}",
        'hf download team/m --revision "$REV"  #! unknown',
        "hf download team/m $EXTRA_ARGS  #! unknown",
        "hf download team/m --revision <commit>\nhf download hf://team/m@<commit>/a.json",
        "hf auth login\nhf upload team/m .\nhf download --help\necho hf download team/m",
        f"python3 -c \"from huggingface_hub import *; snapshot_download('$MODEL')\"{FOUND}",
        f"python3 - <<'END'\nimport a\nhf_hub_download({FOUND}\n  filename=f('a'),\n  repo_id=name,\n)\nEND",
        f"python3 <<END\nAutoTokenizer.from_pretrained('team/m'){FOUND}\nload_dataset('team/d'){FOUND}\nEND",
        "python3 -c \"snapshot_download('team/m', revision='<commit>')\"",
        "python3 -c \"snapshot_download('team/m', revision=os.environ['R'])\"  #! unknown",
        "python3 <<END\n# snapshot_download('team/m')\nA.from_pretrained(path)\nA.from_pretrained('/m/x')\nEND",
        f"vllm serve team/m --port 1{FOUND}",
        f'M="${{M:-team/m}}"\nCMD=(vllm serve "$M")\n"${{CMD[@]}}" &{FOUND}',
        f"python3 -m sglang.launch_server --model-path team/m{FOUND}",
        f"python3 -m dynamo.vllm --model=team/m{FOUND}",
        f"vllm serve --port 1 team/m{FOUND}",
        f"""vllm serve /m --speculative-config '{{"model": "team/draft", "num_speculative_tokens": 3}}'{FOUND}""",
        """vllm serve /m --speculative-config '{"model": "team/draft", "revision": "<commit>"}'""",
        f"python3 -m sglang.launch_server --model-path /m --speculative-draft-model-path team/draft{FOUND}",
        f"vllm serve /m --tokenizer team/t{FOUND}\nvllm serve team/m --tokenizer team/m --revision <commit>",
        f"trtllm-serve team/m{FOUND}",
        f"docker run team/app@<digest> --model team/m{FOUND}",
        f"hf download team/m{FOUND}\nvllm serve team/m",
        f"hf download team/m --revision <commit>\nvllm serve team/m{FOUND}",
        "hf download team/m --revision <commit> --local-dir mine/m\nvllm serve mine/m",
        "vllm serve team/m --revision <commit>\nvllm bench serve --model team/m",
        'vllm serve /models/m --served-model-name team/m\nvllm serve "$M"\nvllm serve models/m',
        "export HF_HUB_OFFLINE=1\nvllm serve team/m",
        "git clone https://huggingface.co/team/m  #! git-branch",
        "wget https://huggingface.co/team/m/resolve/main/m.gguf  #! download-unchecked",
    ],
)
def test_in_a_script(check, script):
    check({"tool.sh": script})


def test_in_a_dockerfile(check):
    lines = f'FROM a@<digest>\nARG M=team/m\nRUN hf download $M{FOUND}\nCMD ["vllm", "serve", "team/other"]{FOUND}'
    check({"Dockerfile": lines})


@pytest.mark.parametrize(
    ("path", "rest"),
    [
        (f"hf:team/m{FOUND}", "identity: {model: {revision: <commit>}}"),
        ("hf:team/m", "backend: {vllm_config: {aggregated: {revision: <commit>}}}"),
        ("an-alias", ""),
    ],
)
def test_in_an_srt_slurm_recipe(check, path, rest):
    check({"job.yaml": f"model:\n  container: a/b@<digest>\n  path: {path}\ndynamo: {{install: false}}\n{rest}"})
