"""The manual says what the program does."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

import relgauge
from relgauge.cli import main, parse

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text().replace("\\\n", " "), re.MULTILINE | re.DOTALL)


def commands(page, language="sh"):
    lines = (line.strip() for block in blocks(page, language) for line in block.splitlines())
    return [shlex.split(line, comments=True) for line in lines if line.startswith(("relgauge ", "cd "))]


def test_the_guides_run_from_the_demo_on(monkeypatch, capsys):
    for name in ("first-experiment", "sampling", "audit"):
        for program, *words in commands(ROOT / f"docs/{name}.md"):
            if program == "cd":
                monkeypatch.chdir(words[0])
                continue
            if "vendor.csv" in words:
                shutil.copy("audited/labels.csv", "vendor.csv")
            assert main(words) == 0, capsys.readouterr().err
    demo, corrected = (json.loads(Path(name).read_text()) for name in ("run/result.json", "audited/corrected.json"))
    assert (demo["verdict"], corrected["verdict"]) == ("harmed", "harmed")
    assert [s["name"] for s in demo["segments"] if s["harmed"] and s["dimension"] != "popularity"] == ["Footwear"]

    capsys.readouterr()
    (example,) = blocks(ROOT / "docs/first-experiment.md", "python")
    exec(example, {})
    assert capsys.readouterr().out.startswith("harmed -0.")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    for program, *words in commands(page) + commands(page, "yaml"):
        assert program == "cd" or parse(words)[0] in relgauge.COMMANDS
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
