import functools
import re

import pytest

from tests import public_api
from tests.devices import QUICK
from tests.helpers import ROOT, run_python

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
each_page = functools.partial(pytest.mark.parametrize, "page", ids=lambda page: page.name)


def text(page):
    return page.read_text(encoding="utf-8")


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", text(page), re.M | re.S)


@each_page([page for page in PAGES if snippets(page)])
def test_the_examples_of_a_page_run_in_order(page):
    run_python("-c", "\n".join(snippets(page)), **QUICK)


@each_page(PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", text(page)):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(target).lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


@each_page(PAGES)
def test_the_names_on_a_page_are_public(page):
    public = {path for path, _ in public_api.members()}
    pattern = (
        r"(?<![\w./])(?:js\.|(?=nn\.|train\.))((?:nn|train|data|models|interop)\.)?(\w+)(?![\w.]*/)"
    )
    named = {f"jaxsparse.{module}{name}" for module, name in re.findall(pattern, text(page))}
    assert named - public - {f"jaxsparse{module}" for module in public_api.MODULES} == set()
