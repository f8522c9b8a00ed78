"""The names of files that usually hold a credential."""

import re

FILES_IN_A_HOME = (
    ".netrc",
    ".git-credentials",
    ".pypirc",
    ".aws/credentials",
    ".cache/huggingface/token",
    ".docker/config.json",
)
USER_KEY = r"id_\w+"
HOST_KEY = r"ssh_host_\w+_key"
BELOW_A_HOME = "|".join([*map(re.escape, FILES_IN_A_HOME), rf"\.ssh/{USER_KEY}"])
"""A pattern for the paths of such files, from a home folder on."""
