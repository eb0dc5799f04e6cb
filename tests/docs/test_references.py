"""The manual's links lead somewhere, and it and the type stub keep up with the code."""

import ast
import re
from urllib.parse import unquote, urlsplit

import click
import pytest

import nbflow
from nbflow.cli import main
from tests.docs.pages import PAGES, ROOT, anchors, links


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    def resolves(link):
        target = page.parent / unquote(link.path) if link.path else page
        return target.exists() and (not link.fragment or link.fragment in anchors(target))

    assert [link.geturl() for link in map(urlsplit, links(page)) if not link.scheme and not resolves(link)] == []


def test_reference_has_every_public_name_and_command():
    code = " ".join(re.findall(r"`+([^`]+)`+", (ROOT / "docs/reference.md").read_text("utf-8")))
    wanted = [*nbflow.__all__, *main.list_commands(click.Context(main))]
    assert [name for name in wanted if not re.search(rf"\b{name}\b", code)] == []


def test_stub_lists_exactly_the_public_names():
    imports = ast.parse((ROOT / "nbflow/__init__.pyi").read_text("utf-8")).body
    assert sorted(alias.asname for line in imports for alias in line.names) == sorted(nbflow.__all__)


def test_architecture_names_every_package_and_only_files_and_classes_that_exist():
    quoted = set(re.findall(r"`([^`\n]+)`", (ROOT / "docs/architecture.md").read_text("utf-8")))
    package = ROOT / "nbflow"
    assert {path.parent.name for path in package.glob("*/__init__.py")} - quoted == set()

    paths = [name for name in quoted if re.fullmatch(r"[\w/]+(\.py|/)", name)]
    assert [path for path in paths if not (ROOT / path).exists() and not any(package.rglob(path))] == []

    source = "\n".join(path.read_text("utf-8") for path in package.rglob("*.py"))
    classes = {name for name in quoted if re.fullmatch(r"[A-Z]\w+", name)}
    assert classes - set(re.findall(r"^class (\w+)", source, re.MULTILINE)) == set()
