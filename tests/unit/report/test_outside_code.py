"""The page lists the code that ran from outside the image, and says when that is not known."""

from imagebuilder.model.result import CellResult, OutsideCode, Result
from imagebuilder.report.markup import tag
from imagebuilder.report.outside_code import outside_code


def shown(*cells):
    cells = [CellResult(name=str(index), status="passed", **cell) for index, cell in enumerate(cells)]
    return tag("dd", outside_code(Result(recipe="r", run_id="1", cells=cells)))


def test_each_file_is_listed_once_and_a_stand_in_first():
    own = OutsideCode(process="api", kind="module", path="/a/<own>.py", sha256="sha256:11")
    copy = OutsideCode(process="api", kind="module", path="/z/alpha.py", sha256="sha256:22", replaces="/lib/alpha.py")
    html = shown({"outside_code": [own]}, {"outside_code": [own, copy]})
    assert html.count("/a/&lt;own&gt;.py sha256:11") == 1
    assert html.index("in place of /lib/alpha.py") < html.index("sha256:11")


def test_a_cell_that_was_not_observed_is_unknown_and_never_clean():
    assert shown({"outside_code": []}) == "<dd>none</dd>"
    html = shown({"outside_code": []}, {"unobserved": ["api: no hook"]})
    assert "unknown for 1 of 2 cells" in html and "api: no hook" in html and "none" not in html
