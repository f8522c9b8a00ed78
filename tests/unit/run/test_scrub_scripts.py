"""A run's copies of its scripts lose their credentials, and nothing else."""

import pytest

from imagebuilder.run.scrub import scrub_scripts

TOKEN = "hf_" + "aBcD" * 9


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        (f"export HF_TOKEN={TOKEN}\n", "export HF_TOKEN=***\n"),
        ('client = OpenAI(api_key="k3y-of-the-team")\n', 'client = OpenAI(api_key="***")\n'),
        ("curl https://me:letmein@host/x\n", "curl https://me:***@host/x\n"),
        ("load(name, token=token).eval()\n", None),
        ("Client(api_key=args.api_key, secret=secret,)\n", None),
        ('export HF_TOKEN="$TOKEN"\n', None),
    ],
)
def test_only_credentials_go(tmp_path, written, kept):
    (tmp_path / "script").write_text(written)
    scrub_scripts(tmp_path)
    assert (tmp_path / "script").read_text() == (kept or written)
