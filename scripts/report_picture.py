"""Take the manual's picture from the demo's report: python scripts/report_picture.py REPORT.html docs/report.png"""

import io
import shutil
import sys
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

WIDTH = 1040

report, out = map(Path, sys.argv[1:])
with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-lcd-text"])
    page = browser.new_page(viewport={"width": WIDTH, "height": 800}, device_scale_factor=1.5)
    page.goto(report.resolve().as_uri())
    first_query = page.locator(".mover").first.bounding_box()
    clip = {"x": 0, "y": 0, "width": WIDTH, "height": first_query["y"] + first_query["height"] + 12}
    shot = Image.open(io.BytesIO(page.screenshot(clip=clip, full_page=True)))
shot.convert("RGB").quantize(256, kmeans=1, dither=Image.Dither.NONE).save(out, optimize=True)
