import subprocess
from pathlib import Path

from tests.support.programs import tool_path


def test_the_workflows_pass_actionlint():
    workflows = sorted((Path(__file__).parents[3] / ".github/workflows").glob("*.yml"))
    done = subprocess.run([tool_path("actionlint", "actionlint"), *workflows], capture_output=True, text=True)
    assert len(workflows) == 2 and done.returncode == 0, done.stdout
