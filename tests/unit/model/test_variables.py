import pytest

from imagebuilder.model.env_values import IN_BUILD_ARGS, IN_ENV, BadVariable, expand, expand_in_order, order_to_lock

BASE = {"PATH": "/bin", "GPU_ARCH": "gfx942"}


def test_a_table_that_was_locked_with_no_order_keeps_the_values_that_its_images_have():
    table = {"H": "/h", "A": "${H}/bin", "B": "/x:$PATH", "C": "/x:${UNSET}", "D": "${PATH:-y}\\${PATH}"}
    assert expand(table, [], IN_ENV, BASE) == {
        "H": "/h",
        "A": "/bin",
        "B": "/x:$PATH",
        "C": "/x",
        "D": "${PATH:-y}\\/bin",
    }
    assert expand({"A": "${GPU_ARCH} ${PATH}"}, [], IN_BUILD_ARGS, BASE) == {"A": "gfx942 ${PATH}"}


@pytest.mark.parametrize(
    "table",
    [
        {"PATH": "/x:${PATH}", "ARCH": "${GPU_ARCH}"},
        {"OLD": "${PATH}", "PATH": "/x"},
        {"GPU_ARCH": "${GPU_ARCH}", "ARCH": "${GPU_ARCH}"},
        {"FLAGS": "-rpath,$ORIGIN:$$ORIGIN", "JSON": '{"a": "5$"}', "EMPTY": ""},
    ],
)
def test_a_table_that_needs_no_order_gets_none_so_its_digest_stays(table):
    assert order_to_lock(table, IN_ENV) == []
    assert expand(table, [], IN_ENV, BASE) == expand_in_order(table, BASE)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"A": "$B", "B": "b"}, r"A uses \$B, which is set only further down"),
        ({"A": "${UNSET:-$OTHER}"}, r"A uses \$OTHER"),
        ({"A": "${UNSET:?say where}"}, "say where"),
        ({"A": "${PATH%/*}"}, "cannot be read"),
        ({"A": "${PATH:-x"}, "does not close"),
        ({"A": "${A:-" * 5000}, "cannot be read"),
        ({"V0": "x" * 99} | {f"V{n + 1}": f"$V{n}" * 9 for n in range(30)}, "longer than the limit"),
    ],
)
def test_what_cannot_be_read_is_refused(table, message):
    with pytest.raises(BadVariable, match=message):
        expand_in_order(table, BASE)
