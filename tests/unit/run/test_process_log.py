import itertools

from hypothesis import given
from hypothesis import strategies as st

from imagebuilder.run.runtimes.log import Log

OUTPUT = "\nloading é\rkey open-sesame\nstartup complete\nno line end open-sesame".encode() + b"\xff"


def test_however_output_is_cut_no_secret_is_kept_and_no_text_is_missed(tmp_path, monkeypatch):
    monkeypatch.setenv("PASS", "open-sesame")

    @given(st.sets(st.integers(0, len(OUTPUT))))
    def check(cuts):
        path = tmp_path / "process.log"
        path.unlink(missing_ok=True)
        log = Log(str(path), ["PASS"], ["startup complete", "never"], echo=False)
        edges = [0, *sorted(cuts), len(OUTPUT)]
        for start, end in itertools.pairwise(edges):
            log.write(1, OUTPUT[start:end])
        assert log.has_seen("startup complete") and not log.has_seen("never")
        assert log.close()[-2] == "startup complete"
        assert path.read_bytes() == OUTPUT.replace(b"open-sesame", b"***")

    check()
