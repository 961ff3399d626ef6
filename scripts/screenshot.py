"""Publish results and photograph the page in Chromium, for the README."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("out", type=Path, help="the PNG file to write")
    parser.add_argument("--view", default="", help="a query or cell link, such as '?q=vllm+0.11'")
    parser.add_argument("--width", type=int, default=1440)
    parser.add_argument("--height", type=int, help="by default, down to the end of the first table of ranges")
    parser.add_argument("--dark", action="store_true")
    options = parser.parse_args()
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        sys.exit("no Chromium on PATH")
    with tempfile.TemporaryDirectory() as site, sync_playwright() as playwright:
        subprocess.run(
            [sys.executable, "-m", "stackshake", "publish", options.results, "--out", site], check=True
        )
        page = playwright.chromium.launch(executable_path=chromium).new_page(
            viewport={"width": options.width, "height": 900},
            color_scheme="dark" if options.dark else "light",
        )
        page.goto(Path(site, "index.html").as_uri() + options.view)
        first = page.locator(".ranges:visible, footer").first.bounding_box()
        assert first
        height = options.height or round(first["y"] + first["height"]) + 4
        page.set_viewport_size({"width": options.width, "height": height})
        page.screenshot(path=options.out)


if __name__ == "__main__":
    main()
