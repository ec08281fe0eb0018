import pytest

from tests.helpers import ROOT, run_python

SKIPS = {
    "def test(): pytest.importorskip('absent')": 1,
    "pytest.importorskip('absent')": 2,
    "def test(): pytest.skip('set JAXSPARSE_DATA')": 1,
    "@pytest.mark.skipif(True, reason='no meaning here')\ndef test(): assert False": 0,
}


@pytest.mark.parametrize(("source", "status"), SKIPS.items(), ids=range(len(SKIPS)))
def test_only_an_expected_skip_passes_in_ci(tmp_path, source, status):
    (tmp_path / "test_one.py").write_text(f"import pytest\n{source}\n")
    variables = {"PYTHONPATH": str(ROOT), "JAXSPARSE_TEST_STRICT": "1", "JAXSPARSE_DATA": "there"}
    result = run_python("-m", "pytest", "-p", "tests.skips", cwd=tmp_path, check=False, **variables)
    assert result.returncode == status, result.stdout
