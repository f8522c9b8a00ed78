"""Every rule, in the order in which a report shows them: contradictions first, missing digests last."""

from __future__ import annotations

from typing import NamedTuple

SEVERITIES = ("error", "warning", "note", "unknown")


class Rule(NamedTuple):
    """How grave a kind of finding is, why it matters, and how to mend it."""

    severity: str
    why: str
    fix: str


RULES = {
    "version-mismatch": Rule(
        "error",
        "results are labelled with one version while another one runs",
        "make the two agree, or have the script read the declared version",
    ),
    "image-mismatch": Rule(
        "error",
        "results are labelled with one image while the recipe names another",
        "name the same image, with its digest, in both places",
    ),
    "missing-setup-script": Rule(
        "error",
        "srt-slurm only warns about a missing script, so the job runs without what it sets up",
        "add the script to configs/, correct the name, or remove setup_script",
    ),
    "name-mismatch": Rule(
        "error",
        "jobs and results carry the name, so they are filed under a configuration that did not run",
        "correct the name, or rename the file",
    ),
    "swallowed-checkout": Rule(
        "error",
        "when the checkout fails, the work goes on with whatever the clone left, usually the default branch",
        "let the checkout fail; put a command that may fail in braces: { command || true; }",
    ),
    "bad-waiver": Rule(
        "error",
        "a waiver that names no known rule or gives no reason waives nothing",
        "write `# audit: allow RULE -- reason`",
    ),
    "git-branch": Rule(
        "warning",
        "a branch moves with every push, so the next build gets other code",
        "check out a full commit; `git ls-remote URL REF` prints it",
    ),
    "pip-nightly": Rule(
        "warning",
        "nightly wheels are replaced and deleted, so the install changes or stops working",
        "pin a release, or keep the wheel yourself and install it by hash",
    ),
    "install-at-start": Rule(
        "warning",
        "what runs is no longer what the image holds, and each job can get something else",
        "install it when the image is built",
    ),
    "patch-at-start": Rule(
        "warning",
        "the code that runs differs from the image's, and no version number shows it",
        "apply the patch when the image is built",
    ),
    "pip-unpinned": Rule(
        "warning",
        "pip takes the newest version that fits, which changes with every release",
        "write NAME==VERSION, or pass a constraints file that does",
    ),
    "download-unchecked": Rule(
        "warning",
        "the server can answer the same address with other bytes",
        "check it with `sha256sum -c`, `ADD --checksum=sha256:…` or, for pip, `#sha256=…`",
    ),
    "model-no-revision": Rule(
        "warning",
        "the owner can push other weights, tokenizer or code under the same name",
        "give the full commit from the repository's history: `--revision COMMIT`, or `revision=` in Python",
    ),
    "image-no-digest": Rule(
        "warning",
        "a tag can be pushed again or deleted, even one that holds a version or a commit",
        "append @sha256:…; `docker buildx imagetools inspect IMAGE` prints it",
    ),
    "git-tag": Rule(
        "note",
        "a tag can be moved to another commit",
        "check out the full commit; `git ls-remote URL 'TAG^{}' TAG` prints it",
    ),
    "git-short-hash": Rule(
        "note",
        "a short hash cannot be fetched by itself, can become ambiguous, and loses to a branch of that name",
        "write all 40 digits; `git rev-parse HASH` prints them",
    ),
    "unknown": Rule(
        "unknown",
        "the files do not say, so this is neither a pass nor a finding",
        "give the value a default, or audit the whole repository with its site file",
    ),
}
