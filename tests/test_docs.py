"""Runs the manual's examples, each page in a fresh copy of the demo's directory."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE_PATTERN = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
SHELL_SYNTAX = re.compile(r"[|<>;&$*]")


def run_shell_block(block, command):
    """Run the shell `block`, with `partsight` lines in this process for speed. Exit status 1 is allowed."""
    for is_partsight, text in split_commands(block.replace("\\\n", "")):
        if is_partsight:
            result = command(*shlex.split(text, comments=True)[1:])
            assert result.status < 2, f"{text}\n{result.err}"
        else:
            subprocess.run(["bash", "-euc", text], check=True)


def split_commands(block):
    """Yield (is_partsight, text) for each `partsight` line of `block` and the shell text between them."""
    for text in re.split(r"^(partsight .*)$", block, flags=re.MULTILINE):
        if text.strip():
            is_partsight = text.startswith("partsight ")
            assert not (is_partsight and SHELL_SYNTAX.search(text.partition(" #")[0])), (
                f"Needs a shell: {text}"
            )
            yield is_partsight, text


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE_PATTERN.search(page.read_text("utf-8"))],
    ids=lambda page: page.name,
)
def test_examples_run_without_error(page, demo_directory, command):
    namespace = {}
    for language, block in EXAMPLE_PATTERN.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(block, page.name, "exec"), namespace)
        else:
            run_shell_block(block, command)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def list_anchors(page):
    """Return the anchor that GitHub gives each heading of `page`."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_anchors_name_a_heading(page):
    links = re.findall(r"\]\((?!\w+:)([^)#]*)#([^)]+)\)", page.read_text("utf-8"))
    dead_links = [
        (target, anchor)
        for target, anchor in links
        if anchor not in list_anchors(page.parent / (target or page.name))
    ]
    assert dead_links == []
