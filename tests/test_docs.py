import os
import re
import runpy
import sys

import pytest
from pages import BLOCK, GUIDES, PAGES, pictures, run
from support import ROOT, SHARED


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setenv("METRICFIT_DATA", str(SHARED))


def name(page):
    return page.relative_to(ROOT).as_posix()


def words(text):
    return re.findall(r"[A-Za-z]+", text)


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=name)
def test_the_code_of_a_page_runs_and_gives_what_the_page_shows(page, tmp_path):
    for block, printed in run(page):
        if block["output"] is not None:
            # The last digits differ between machines, so only the words are compared.
            assert words(printed) == words(block["output"]), "The page shows other output; run `make guides`."
    if page in GUIDES:
        assert [picture for picture in pictures(page) if not (tmp_path / picture).exists()] == []


def test_links_lead_to_files():
    for page in [*PAGES, *ROOT.glob("docs/benchmarks/*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{name(page)} links to {target}"


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/[!_]*.py")), ids=lambda script: script.name)
def test_an_example_runs_and_prints_its_result(script, monkeypatch, capsys):
    if "METRICFIT_DATA" in script.read_text() and not os.path.isdir(SHARED):
        pytest.skip("the example's data set is not beside the checkout")
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert re.search(r"\d\.\d", capsys.readouterr().out)


def test_the_readme_and_the_site_list_every_page():
    pages = {page.relative_to(ROOT / "docs").as_posix() for page in PAGES[1:]} - {"index.md"}
    assert set(re.findall(r"\(docs/([\w/-]+\.md)", PAGES[0].read_text())) == pages
    assert {f"{line}.md" for line in (ROOT / "docs" / "index.md").read_text().splitlines()} >= pages
