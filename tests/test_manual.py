import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import gbias
from tests.api.listing import public_modules, public_objects
from tests.printed import SNIPPET, check_alike, outputs
from tests.programs import ROOT

pytestmark = pytest.mark.slow

PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


def anchors(text):
    return {
        re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", text)
    }


# This one needs its shell command too, and tests/potentials runs it.
WITH_SNIPPETS = [
    page for page, text in PAGES.items() if "```python" in text and "tutorial-dynamics" not in page
]


@pytest.mark.parametrize("page", WITH_SNIPPETS)
def test_the_snippets_run_and_print_what_is_shown(page, tmp_path):
    printed = outputs(PAGES[page], tmp_path)
    assert any(printed)
    for output, snippet in zip(printed, SNIPPET.finditer(PAGES[page]), strict=True):
        if snippet["shown"] is not None:
            check_alike(output, snippet["shown"])


@pytest.mark.parametrize(
    "printed", ["1x2e 0.53 57", "2x2e 0.50 57", "1x2e -0.50 57", "1x2e 0.50 50", "1x2e 0.50"]
)
def test_only_round_off_may_differ_from_what_is_shown(printed):
    check_alike("1x2e   0.51 57", "1x2e 0.50 57")
    with pytest.raises(AssertionError):
        check_alike(printed, "1x2e 0.50 57")


@pytest.mark.parametrize("page", PAGES)
def test_each_link_and_each_file_that_is_named_exists(page):
    for path, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.is_file()
        assert not anchor or anchor in anchors(target.read_text(encoding="utf-8"))
    named = re.findall(r"\b(?:examples|benchmarks|tests|requirements)/[\w/.-]*\w", PAGES[page])
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_the_readme_lists_every_page():
    assert set(re.findall(r"\| \[.*?\]\((docs/.*?)\)", PAGES["README.md"])) == set(PAGES) - {"README.md"}


def test_the_site_builds_strictly_and_its_search_finds_every_page_and_public_name(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    index = json.loads((tmp_path / "search/search_index.json").read_text(encoding="utf-8"))
    pages, entries = map(
        set, zip(*(each["location"].partition("#")[::2] for each in index["docs"]), strict=True)
    )
    manual = {f"{Path(page).stem}.html".replace("README", "index") for page in PAGES}
    assert pages == manual | {f"api/{name}.html" for name in public_modules()}
    assert [name for name, _ in public_objects() if name not in entries] == []


def test_the_citation_is_of_this_version():
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_text(encoding="utf-8"))
    assert (citation["title"], citation["version"]) == ("gbias", gbias.__version__)
