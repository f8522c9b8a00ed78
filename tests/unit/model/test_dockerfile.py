import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from imagebuilder.model.dockerfile import DockerfileError, parse_dockerfile


def outline(text):
    return [(each.line, each.keyword, each.arguments) for each in parse_dockerfile(text).instructions]


def test_keywords_in_any_case_with_bom_and_crlf():
    assert outline("\ufefffrom base as a\r\n\r\n  Run\tmake\r\n") == [(1, "FROM", "base as a"), (3, "RUN", "make")]


@pytest.mark.parametrize(
    ("text", "directives"),
    [
        ("# Syntax = a/b:1 \n#escape=`\nFROM x", {"syntax": "a/b:1", "escape": "`"}),
        ("# a comment\n# syntax=a\nFROM x", {}),
        ("\n# syntax=a\nFROM x", {}),
        ("# other=1\n# syntax=a\nFROM x", {}),
        ("#!/bin/build\n# syntax=a\nFROM x", {"syntax": "a"}),
        ("// syntax=a\nFROM x", {"syntax": "a"}),
    ],
)
def test_directives_count_only_at_the_top(text, directives):
    assert parse_dockerfile(text).directives == directives


def test_comments_and_blank_lines_inside_a_continuation_are_dropped():
    (run,) = parse_dockerfile("RUN --network=none \\\n a \\  \n  # note \\\n\n && b\n").instructions
    assert (run.arguments, run.last_line) == ("a  && b", 5)
    assert [run.line_at(run.arguments.index(word)) for word in "ab"] == [2, 5]


def test_a_keyword_can_be_split_by_a_continuation():
    assert outline("FR\\\nOM x") == [(1, "FROM", "x")]


def test_an_escaped_escape_does_not_continue():
    assert outline("RUN a\\\\\nFROM x") == [(1, "RUN", "a\\\\"), (2, "FROM", "x")]


def test_the_escape_directive_changes_continuations():
    assert outline("# escape=`\nRUN a `\nb\\\nFROM x") == [(2, "RUN", "a b\\"), (4, "FROM", "x")]


def test_flags_are_unquoted_and_end_at_the_first_other_word():
    (copy,) = parse_dockerfile('COPY --from="a b" --link --mount=type=bind,from=x src --dest').instructions
    assert copy.flags == [("from", "a b"), ("link", ""), ("mount", "type=bind,from=x")]
    assert (copy.arguments, copy.flag("from"), copy.flag("chown")) == ("src --dest", "a b", None)


def test_heredocs_hide_their_bodies():
    run, copy = parse_dockerfile("RUN cat <<A <<-'B'\nFROM no\n# kept\nA\n\tb\n\tB\nCOPY a b\n").instructions
    assert [(each.name, each.body, each.line, each.expands) for each in run.heredocs] == [
        ("A", "FROM no\n# kept\n", 2, True),
        ("B", "b\n", 5, False),
    ]
    assert (run.last_line, copy.line) == (6, 7)


@pytest.mark.parametrize(
    "first", ['RUN echo "a <<B"', "RUN cat <<<B", "RUN echo $((1<<2))", 'RUN ["a", "<<B"]', "CMD <<B"]
)
def test_what_only_looks_like_a_heredoc(first):
    assert outline(f"{first}\nFROM x")[1] == (2, "FROM", "x")


def test_exec_form():
    exec_form, test = parse_dockerfile('RUN ["a", "b c"]\nRUN [ -f x ]').instructions
    assert (exec_form.exec_form, test.exec_form) == (["a", "b c"], None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("FROM x\nRUN <<END\nmake\n", "my.Dockerfile:2: the heredoc END never ends"),
        ("# escape=x\n", "my.Dockerfile:1: 'x' is not an escape character"),
        ("# syntax=a\n# syntax=b\n", "my.Dockerfile:2: the syntax directive is given twice"),
    ],
)
def test_errors_name_the_line(text, message):
    with pytest.raises(DockerfileError, match=message):
        parse_dockerfile(text, "my.Dockerfile")


@given(
    st.lists(st.sampled_from(["RUN ", "ONBUILD ", "<<A", "A", "\n", "\\", " ", '"', "'", "--", "#", "["])).map("".join)
)
def test_instructions_never_overlap(text):
    with contextlib.suppress(DockerfileError):
        end = 0
        for instruction in parse_dockerfile(text).instructions:
            assert end < instruction.line <= instruction.last_line
            end = instruction.last_line


def test_onbuild_gives_its_instruction_at_the_same_lines():
    onbuild, plain = parse_dockerfile("ONBUILD RUN --network=none a \\\n && b\nRUN c").instructions
    run = onbuild.trigger
    assert (run.keyword, run.flags, run.arguments) == ("RUN", [("network", "none")], "a  && b")
    assert [run.line_at(run.arguments.index(word)) for word in "ab"] == [1, 2]
    assert plain.trigger is None
