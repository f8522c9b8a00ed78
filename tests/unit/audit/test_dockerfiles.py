import pytest

U = "https://example.org/team/tool.git"
PINNED = "FROM ubuntu:24.04@<digest>\n"

WHOLE = [
    "FROM ubuntu  #! image-no-digest",
    "from --platform=$P team/app:1 as Build  #! image-no-digest\nFROM build\nCOPY --from=0 / /\nFROM scratch",
    'ARG V=1\nARG IMAGE="team/app:${V}"  #! image-no-digest\nFROM ${IMAGE}',
    "ARG V=1@<digest>\nFROM team/app:${V}",
    "ARG IMAGE\nFROM $IMAGE  #! unknown",
    "ARG IMAGE\nFROM ${IMAGE:-team/app:1}  #! image-no-digest",
    "FROM scratch AS build-amd64\nFROM build-${TARGETARCH}",
    "FROM base  #! unknown",
    f"ARG REF=main  #! git-branch\n{PINNED}ARG REF\nRUN git clone -b $REF {U}",
    f"ARG REF=main\n{PINNED}RUN git clone -b $REF {U}  #! unknown",
    f"FROM scratch AS a\nENV REF=dev  #! git-branch\nFROM a\nARG REF=<commit>\nRUN git clone -b $REF {U}",
    f"FROM scratch AS a\nENV REF=dev\nFROM scratch\nRUN git clone -b $REF {U}  #! unknown",
    "# escape=`\nFROM scratch\nRUN pip install a==1 `\n  b  #! pip-unpinned",
]

STEPS = [
    "COPY --from=team/app:1 /a /a  #! image-no-digest",
    "RUN --mount=type=bind,from=team/app:1,target=/a true  #! image-no-digest",
    f"WORKDIR /src\nRUN git clone {U}\nWORKDIR tool\nRUN git checkout <commit>",
    f"ENV ARCH=gfx942;gfx950 \\\n    REF=1e3a5b7  #! git-short-hash\nRUN git clone {U} && git -C tool checkout $REF",
    f"ENV REF my branch\nENV TAG v1.0  #! git-tag\nRUN git clone -b $TAG {U}",
    f'ARG COMMIT=""\nRUN git clone {U} && cd tool && [ -z "$COMMIT" ] || git checkout $COMMIT  #! git-branch',
    "RUN cd /in/the/base && git fetch && git checkout main  #! git-branch",
    f"ARG BRANCH=main  #! git-branch\nONBUILD RUN git clone {U} && cd tool \\\n"
    " && git fetch origin $BRANCH && git checkout FETCH_HEAD",
    "RUN echo é \\\n  # a comment\n\n  && pip install a  #! pip-unpinned",
    "RUN <<END\nset -e\n\npip install a  #! pip-unpinned\nEND",
    "RUN true && \\\n  bash <<'END'\ntrue\npip install a  #! pip-unpinned\nEND",
    "RUN <<END\n#!/usr/bin/env python3\npip install a\nEND",
    "RUN python3 - <<END\nprint('pip install a')\nEND",
    "COPY <<END /setup.sh\npip install a  #! pip-unpinned\nEND",
    "RUN bash -c 'set -e; \\\n  true; \\\n  pip install a'  #! pip-unpinned",
    'RUN ["pip", "install", "a"]  #! pip-unpinned',
    "RUN cp $A/$B/c $A/$B/d $A/$B/e $A/$B/f && pip install b \\  #! pip-unpinned\n a==1 \\\n c==1",
    "RUN --network=none pip install a",
    "ENV PIP_NO_INDEX=1\nRUN pip install a",
    'CMD ["sh", "-c", "pip install a==1 && serve"]  #! install-at-start',
    f"ADD {U} /src  #! git-branch",
    f"ADD {U}#v1.0:docs /src  #! git-tag",
    f"ARG REF=main  #! git-branch\nADD {U}#${{REF}} /src",
    f"ADD {U}#<commit> /a\nADD --checksum=<commit> {U}#v1.0 /b\nADD {U}?tag=v1&checksum=<commit> /c",
    "ADD git@example.org:team/tool.git#dev /src  #! git-branch",
    "ADD https://example.org/a.tgz /  #! download-unchecked\nADD --checksum=<digest> https://example.org/b.tgz /",
    "RUN wget https://example.org/a.tgz\nRUN echo '<sum> a.tgz' | sha256sum -c",
]


@pytest.mark.parametrize("text", WHOLE + [PINNED + step for step in STEPS])
def test_dockerfile(check, text):
    check({"Dockerfile": text})


def test_copied_and_mounted_files_are_followed(check):
    check(
        {
            "docker/app.Dockerfile": """
                FROM scratch
                ARG REF=main  #! git-branch
                COPY requirements/ /tmp/r/
                COPY requirements/loose.txt /renamed.txt
                COPY tools/get.sh /opt/
                RUN pip install -r /tmp/r/pinned.txt
                RUN pip install -r /renamed.txt  #! pip-unpinned
                RUN --mount=source=requirements/loose.txt,target=/m.txt pip install -r /m.txt  #! pip-unpinned
                RUN pip install -r requirements/pinned.txt  #! unknown
                RUN bash /opt/get.sh
            """,
            "requirements/pinned.txt": "a==1",
            "requirements/loose.txt": "a",
            "tools/get.sh": f"git clone -b $REF {U}",
        },
        "docker",
    )


COMPONENT = """
    FROM base AS build
    COPY --from=src / /src
    RUN --mount=from=deps,target=/deps pip install --no-index /deps/wheels/*.whl
    RUN --mount=from=inputs,target=/inputs pip wheel --no-index --no-deps --no-build-isolation -w /wheels .
    FROM scratch
    COPY --from=build /wheels /wheels
"""


def test_the_lock_covers_the_contexts_of_a_component(check):
    check({"dockerfiles/tool.Dockerfile": COMPONENT, "locks/target.toml": ""})


def test_a_component_is_still_judged(check):
    steps = "FROM base\nCOPY --from=team/app:1 / /  #! image-no-digest\nRUN pip install a  #! pip-unpinned"
    check({"dockerfiles/tool.Dockerfile": steps, "locks/target.toml": ""})
