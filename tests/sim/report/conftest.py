import html
import json
import os
import re
import shutil
import subprocess

import pytest

from mrcnic.cli import main
from tests.bench.launch import missing

FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"),
)
# What the browser made of the page, as it stood before this script.
MEASURE = """<script>
const script = document.currentScript, all = (query, root = document) => [...root.querySelectorAll(query)];
const clipped = [], overlapping = [];
for (const svg of all("svg")) {
  const box = svg.getBoundingClientRect();
  const texts = all("text", svg).map(t => [t.textContent, t.getBoundingClientRect()]).filter(([t]) => t);
  texts.forEach(([words, a], n) => {
    if (a.left < box.left - 1 || a.right > box.right + 1 || a.top < box.top || a.bottom > box.bottom + 1)
      clipped.push(words);
    for (const [others, b] of texts.slice(0, n))
      if (a.left + 1 < b.right && b.left + 1 < a.right && a.top + 3 < b.bottom && b.top + 3 < a.bottom)
        overlapping.push([words, others]);
  });
}
const seen = {
  title: document.title, text: document.body.innerText, headings: all("h2").map(h => h.textContent),
  elements: [...new Set(all("*").filter(e => e !== script).map(e => e.localName))],
  attributes: [...new Set(all("*").flatMap(e => e.getAttributeNames()))],
  too_wide: document.documentElement.scrollWidth > innerWidth, clipped, overlapping,
};
document.body.innerHTML = "<pre></pre>";
document.querySelector("pre").textContent = JSON.stringify(seen);
</script>"""
ELEMENTS = {"html", "head", "meta", "title", "style", "body", "h1", "h2", "p", "div", "ul", "li", "details"}
ELEMENTS |= {"summary", "table", "tbody", "tr", "th", "td", "svg", "g", "rect", "path", "circle", "text"}


@pytest.fixture
def browse(tmp_path):
    """Lay a page out in Chromium, without the policy that would hide a script or a fetch that got in."""
    program = shutil.which("chromium") or missing("Chromium")

    def browse(page, width=1000):
        copy = tmp_path / "measured.html"
        text, policies = re.subn("<meta http-equiv.*\n", "", page.read_text(encoding="utf-8"))
        copy.write_text(text + MEASURE, encoding="utf-8")
        as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
        options = [f"--user-data-dir={tmp_path / 'profile'}", f"--window-size={width},800", "--dump-dom"]
        command = [program, *FLAGS, *as_root, *options, copy.as_uri()]
        dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
        seen = json.loads(html.unescape(dom.split("<pre>")[1].split("</pre>")[0]))
        assert policies == 1 and set(seen["elements"]) <= ELEMENTS
        assert not [name for name in seen["attributes"] if name.startswith(("on", "src", "href", "style"))]
        assert (seen["too_wide"], seen["clipped"], seen["overlapping"]) == (False, [], [])
        return seen

    return browse


@pytest.fixture
def mrcnic(tmp_path, monkeypatch, capsys):
    """Run a command in an empty folder, and return its status, output and error output."""
    monkeypatch.chdir(tmp_path)

    def mrcnic(*arguments):
        with pytest.raises(SystemExit) as ending:
            main(arguments)
        return ending.value.code, *capsys.readouterr()

    return mrcnic
