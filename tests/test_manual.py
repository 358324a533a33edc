import re

import pytest

from tests.api.listing import public_modules, public_objects
from tests.programs import ROOT, output_of

pytestmark = pytest.mark.slow

PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


def anchors(text):
    return {
        re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", text)
    }


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if "```python" in text])
def test_the_snippets_run(page, tmp_path):
    snippets = re.findall(r"```python\n(.*?)```", PAGES[page], re.DOTALL)
    script = tmp_path / "snippets.py"
    script.write_text("\n".join(['__import__("torch").manual_seed(0)', *snippets]), encoding="utf-8")
    assert output_of(script, folder=tmp_path)


@pytest.mark.parametrize("page", PAGES)
def test_each_link_and_each_file_that_is_named_exists(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.is_file()
        assert not anchor or anchor in anchors(target.read_text(encoding="utf-8"))
    named = re.findall(r"\b(?:examples|benchmarks|tests|requirements)/[\w/.-]*\w", PAGES[page])
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_the_readme_lists_every_page():
    assert set(re.findall(r"\| \[.*?\]\((docs/.*?)\)", PAGES["README.md"])) == set(PAGES) - {"README.md"}


def test_the_api_reference_has_every_public_name_and_no_private_module(tmp_path):
    output_of("docs/api.py", tmp_path)
    pages = {
        ".".join(path.relative_to(tmp_path).with_suffix("").parts): path.read_text(encoding="utf-8")
        for path in tmp_path.rglob("*.html")
    }
    assert set(pages) == {"index", *public_modules()}
    entries = {
        f"{module}.{name}" for module, page in pages.items() for name in re.findall(r'id="([\w.]+)"', page)
    }
    assert [name for name, _ in public_objects() if "__" not in name and name not in entries] == []
