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
        ('API_KEY = "k3y-of-the-team"  # ours\n', 'API_KEY = "***"  # ours\n'),
        ("server:\n  api_key: k3y-of-the-team\n", "server:\n  api_key: ***\n"),
        ("[pypi]\npassword = k3y-of-the-team\n", "[pypi]\npassword = ***\n"),
        ("machine h login me password k3y-of-the-team\n", "machine h login me password ***\n"),
        ('api_key = args.key_of_team2\ntoken = token2\nEOS_TOKEN = "end-of-turn-1"\n', None),
        ('API_KEY = "token-abc123"\nsecret = base64.b64decode(text)\n', None),
        ("load(name, token=token).eval()\n", None),
        ("Client(api_key=args.api_key, secret=secret,)\n", None),
        ('export HF_TOKEN="$TOKEN"\n', None),
    ],
)
def test_only_credentials_go(tmp_path, written, kept):
    (tmp_path / "script").write_text(written)
    scrub_scripts(tmp_path)
    assert (tmp_path / "script").read_text() == (kept or written)
