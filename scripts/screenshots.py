"""Retake the pictures in docs/ from the run that `relgauge demo` made. Needs Chromium."""

import argparse
import re
import shutil
import subprocess
import sys
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, sync_playwright

DOCS = Path(__file__).resolve().parents[1] / "docs/pictures"


def save(page: Page, name: str) -> None:
    page.screenshot(path=DOCS / name)
    Image.open(DOCS / name).convert("RGB").quantize(256, kmeans=1, dither=Image.Dither.NONE).save(
        DOCS / name, optimize=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    run = parser.parse_args().run.resolve()
    command = [sys.executable, "-m", "relgauge", "view", run, "--port", "0"]
    with sync_playwright() as playwright, subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-lcd-text"])
            page = browser.new_page(viewport={"width": 1120, "height": 900}, device_scale_factor=1.25)
            page.set_default_timeout(120_000)
            page.goto((run / "report.html").as_uri())
            example = page.locator(".example").first.bounding_box()
            page.set_viewport_size({"width": 1120, "height": round(example["y"] + example["height"]) + 8})
            save(page, "report.png")

            page.set_viewport_size({"width": 1360, "height": 800})
            page.goto(next(found[0] for line in server.stderr if (found := re.search(r"http://\S+", line))))
            page.locator("#queries li a").first.click()
            page.wait_for_selector("article")
            page.wait_for_selector("[data-picture]:empty", state="detached")
            save(page, "explorer.png")
        finally:
            server.kill()


if __name__ == "__main__":
    main()
