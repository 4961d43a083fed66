"""The manual says what the program does."""

import json
import re
import shlex
import shutil
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import parse_qsl, urlsplit

import polars as pl
import pytest

import relgauge
from relgauge.cli import main, parse

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text().replace("\\\n", " "), re.MULTILINE | re.DOTALL)


def commands(page, language="sh"):
    lines = (line.strip() for block in blocks(page, language) for line in block.splitlines())
    return [shlex.split(line, comments=True) for line in lines if line.startswith(("relgauge ", "cd "))]


def saved(name):
    return json.loads(Path(name).read_bytes())


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The demo runs once. Every guide then finds its labels in the store."""
    folder = tmp_path_factory.mktemp("demo")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RELGAUGE_HOME", str(folder / "home"))
        relgauge.demo(out=folder / "shop")
    return folder


@pytest.fixture
def follow(demo, monkeypatch, capsys):
    """Do what a page says, in the demo's folder: save each TOML block that names its file, and run each command."""
    monkeypatch.setenv("RELGAUGE_HOME", str(demo / "home"))
    shutil.copytree(demo / "shop", "shop")

    def follow(name):
        page, printed = ROOT / f"docs/{name}.md", []
        if ["cd", "shop"] not in commands(page):
            monkeypatch.chdir("shop")
        for block in blocks(page, "toml"):
            if named := re.match(r"# (\S+\.toml)\n", block):
                Path(named[1]).write_text(block)
        for program, *words in commands(page):
            if program == "cd":
                monkeypatch.chdir(words[0])
                continue
            if "vendor.csv" in words:
                shutil.copy("audited/labels.csv", "vendor.csv")
            status = main(words)
            printed += capsys.readouterr()
            assert status == 0, printed[-1]
        for example in blocks(page, "python"):
            exec(example, {})
        return "".join([*printed, *capsys.readouterr()])

    return follow


def test_the_first_experiment(follow):
    assert "\nharmed -0." in follow("first-experiment")
    result = saved("run/result.json")
    assert result["verdict"] == "harmed"
    assert [s["name"] for s in result["segments"] if s["harmed"] and s["dimension"] != "popularity"] == ["Footwear"]


def test_the_guide_to_sampling(follow):
    follow("sampling")
    assert saved("pilot/result.json")["draws"] == 500


def test_the_guide_to_audits(follow):
    follow("audit")
    assert saved("audited/corrected.json")["verdict"] == "harmed"


def test_the_guide_to_evaluation(follow):
    assert "By the judge's grades, control scores" in follow("evaluate")
    assert "| Rank | Arm |" in Path("leaderboard.md").read_text()


def test_the_guide_to_history(follow):
    assert "Changed here: K (now 5)" in follow("history")
    assert "rollback" in Path("history.html").read_text()


def test_the_guide_to_settings(follow):
    printed = follow("config")
    assert "Footwear" in printed and "From relgauge.toml: items = items.csv" in printed


@pytest.fixture
def engines(demo):
    """control.toml and treatment.toml, for a search API on loopback that answers with the demo's arms."""
    items = pl.read_csv(demo / "shop/items.csv").with_columns(image=f"{demo}/shop/" + pl.col("image"))

    class Search(BaseHTTPRequestHandler):
        def do_GET(self):
            asked = dict(parse_qsl(urlsplit(self.path).query))
            hits = pl.read_csv(demo / f"shop/{asked['arm']}.csv").filter(query=asked["q"]).join(items, on="item_id")
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"hits": hits.sort("rank").to_dicts()}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Search) as server:
        for arm in ("control", "treatment"):
            url = f"http://127.0.0.1:{server.server_port}/?arm={arm}&q={{{{query}}}}"
            Path(f"{arm}.toml").write_text(
                f'engine = "json"\nurl = "{url}"\nhits = "hits"\nid = "item_id"\n'
                'fields = { title = "title", image = "image" }'
            )
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield
        server.shutdown()


def test_the_ci_workflow_stops_the_demos_change_and_has_a_summary_to_post(demo, engines, monkeypatch):
    monkeypatch.setenv("RELGAUGE_HOME", str(demo / "home"))
    relgauge.sample(demo / "shop/log.csv", size=500, segments=demo / "shop/segments.csv", out="sample.csv")
    assert [main(words[1:]) for words in commands(ROOT / "docs/ci.md", "yaml")] == [0, 0, 3]
    assert "harmed" in Path("run/summary.md").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    for program, *words in commands(page) + commands(page, "yaml"):
        assert program == "cd" or parse(words)[0] in relgauge.COMMANDS
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
