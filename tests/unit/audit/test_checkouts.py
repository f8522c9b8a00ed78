"""A checkout that was there before the script, in a script that is not known to be a job."""

import pytest

U = "https://example.org/team/tool.git"
BRANCH = "  #! git-branch"


@pytest.mark.parametrize(
    "lines",
    [
        f"git fetch origin\ngit checkout origin/fast{BRANCH}",
        f"B=fast\ngit remote set-url origin {U}\ngit fetch origin\ngit checkout origin/$B{BRANCH}",
        f"git checkout -B mine origin/fast{BRANCH}",
        f"git checkout --track origin/fast{BRANCH}",
        f"git switch -c mine origin/fast{BRANCH}",
        f"git pull{BRANCH}",
        f"git pull --rebase -X theirs origin fast{BRANCH}",
        f"git reset --hard origin/fast{BRANCH}",
        f"git reset --keep '@{{u}}'{BRANCH}",
        f"git fetch {U} pull/7/head{BRANCH}\ngit checkout FETCH_HEAD",
        f"git fetch origin fast{BRANCH}\ngit merge -m 'take it' FETCH_HEAD",
        f"git checkout <commit>\ngit merge --no-edit origin/fast{BRANCH}",
        f"git merge{BRANCH}",
        f"git rebase origin/fast{BRANCH}",
        f"git cherry-pick <commit>..origin/fast{BRANCH}",
        f"git checkout origin/fast -- python{BRANCH}",
        f"git checkout origin/fast python/a.py{BRANCH}",
        f"git restore --source=origin/fast .{BRANCH}",
        f"git read-tree -mu origin/fast{BRANCH}",
        f"git worktree add -b mine ../other origin/fast{BRANCH}",
        f"git subtree pull --prefix lib {U} main{BRANCH}",
        f"git submodule foreach --recursive 'git checkout main'{BRANCH}",
        f"said=$(git pull 2>&1){BRANCH}",
        f"git archive origin/fast python | tar x{BRANCH}\ngit archive -o a.tar HEAD",
        f"git show origin/fast:a.py > a.py{BRANCH}\ngit show origin/fast:b.py",
        f"gh pr checkout 7{BRANCH}",
        f"gh repo sync{BRANCH}",
        f"gh repo clone team/other{BRANCH}",
        "git checkout v1.2.3  #! git-tag",
        'git checkout "$REF"  #! unknown',
        "git fetch origin <commit>\ngit checkout FETCH_HEAD\ngit cherry-pick -m 1 <commit>\ngit merge <commit>",
        "git pull\ngit merge origin/fast\ngit reset --hard <commit>",
        "git fetch origin\ngit reset origin/fast\ngit log origin/fast\ngit rebase --abort\ngit restore a.py",
        "git checkout .\ngit checkout -- src tests\ngit checkout config.yaml\ngit checkout HEAD -- a\ngit reset --hard",
        "git submodule foreach git reset --hard\ngh pr view 7\ngh repo clone team/other -- -b <commit>",
    ],
)
def test_every_way_to_move_it(check, lines):
    check({"setup.sh": f"cd /opt/engine\n{lines}\n"})


@pytest.mark.parametrize(
    "script",
    [
        f'git -C "$ENGINE_DIR" pull{BRANCH}',
        f"pushd ~/engine && git pull{BRANCH}",
        f"git pull{BRANCH}\npip install -e .",
        f'cd "$(dirname "$0")"\ngit checkout main{BRANCH}\nmake -j',
        f"git pull{BRANCH}\npython3 setup.py develop",
        'cd "$(dirname "$0")/.." && git checkout main && git pull',
        'cd "$(git rev-parse --show-toplevel)"\npip install a==1\ngit rebase origin/main',
        'cd "$DOCS" && git checkout pages && git pull && git commit -am new && git push',
        f"git clone {U}{BRANCH}\ncd tool\ngit pull origin <commit>",
    ],
)
def test_a_scripts_own_repository_counts_only_if_it_is_built_from(check, script):
    check({"tool.sh": script})
