import html
import json
import os
import re
import shutil
import subprocess

import pytest

from sos_lightning.report import write_report

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")

FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]
HOSTILE = "</script><img src=x onerror=ran=1><script>ran=1</script>"
DRIVER = """<script>
const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((found) => found.textContent.trim());
const click = (selector) => document.querySelector(selector).click();
function choose(id, index) {
  document.getElementById(id).selectedIndex = index;
  document.getElementById(id).dispatchEvent(new Event("change"));
}
addEventListener("load", () => {
  const seen = {};
  STEPS
  document.body.textContent = JSON.stringify(seen);
});
</script>"""


@pytest.fixture
def browse(tmp_path):
    """The page once loaded; or, given JavaScript, what that put into `seen`."""

    def load(folders, steps=None):
        path = tmp_path / "report.html"
        write_report(folders, path)
        if steps:
            # Without its policy the page lets the driver run, and only escaping protects it.
            page = re.sub("<meta http-equiv.*", "", path.read_text(encoding="utf-8"))
            path.write_text(page + DRIVER.replace("STEPS", steps), encoding="utf-8")
        profile = f"--user-data-dir={tmp_path / 'profile'}"
        command = [CHROMIUM, *FLAGS, profile, "--dump-dom", path.as_uri()]
        dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
        return json.loads(html.unescape(re.findall("<body>(.*)</body>", dom)[0])) if steps else dom

    return load


def test_the_pages_own_script_runs_under_its_policy(make_run, browse):
    assert browse([make_run()]).count('<article class="search solved">') == 1


def test_filters_and_choosers_show_the_right_searches(make_run, browse):
    folders = [make_run(slip="1 + 1 3"), make_run("other", lambda_=2, solved=1)]
    seen = browse(
        folders,
        """
        for (const name of ["difficult", "solved", "newly solved"]) {
          click(`#filters [value="${name}"]`);
          seen[name] = texts("#problem option").map((text) => parseInt(text));
        }
        choose("problem", 1);
        seen.chosen = texts(".root")[0];
        seen.verdicts = texts(".verdict");
        for (const part of [".order", ".wins .label", ".mistake", ".value"]) {
          seen[part] = texts(`.search:last-child ${part}`);
        }
        click("#previous");
        seen.previous = texts(".root")[0];
        choose("set", 1);
        seen.other = [texts("[aria-pressed=true]"), texts("#filters :disabled")];
        """,
    )
    assert seen == {
        "difficult": [14],
        "solved": [12, 13, 14],
        "newly solved": [13, 14],
        "chosen": "14 from 12, 1, 1",
        "verdicts": ["not solved after 1 step", "solved in 3 steps"],
        ".order": ["1", "2", "3"],
        ".wins .label": ["12+1=13", "13+1=14"],
        ".mistake": ["arithmetic error"],
        ".value": ["0.25", "0.75"],
        "previous": "13 from 11, 1, 1",
        "other": [["all (4)"], ["newly solved (0)"]],
    }


@pytest.mark.parametrize("width", [375, 1280])
def test_the_page_does_not_scroll_sideways(make_run, browse, width):
    # Headless Chromium has a least window width, so the page goes into a frame.
    steps = f"""
        const frame = document.body.appendChild(document.createElement("iframe"));
        frame.style.cssText = "border: 0; width: {width}px";
        const inner = frame.contentDocument;
        inner.head.append(...all("style").map((style) => style.cloneNode(true)));
        inner.body.append(...all("body > :not(iframe, script)"));
        seen.searches = inner.querySelectorAll("article.search").length;
        seen.width = inner.documentElement.scrollWidth;
    """
    seen = browse([make_run(), make_run("other")], steps)
    assert seen["searches"] > 0
    assert seen["width"] <= width


def test_hostile_text_is_shown_and_never_run(make_run, make_text_run, browse):
    folders = [
        make_run("<img src=x onerror=ran=1>", lambda_=HOSTILE, slip=HOSTILE),
        make_run("plain"),
        make_text_run(HOSTILE, HOSTILE, HOSTILE),
    ]
    seen = browse(
        folders,
        """
        seen.ran = "ran" in window;
        seen.elements = [all("img").length, all("script").length];
        seen.texts = [".label", ".prompt", ".answers p"].map((part) => texts(part)[0]);
        seen.settings = texts(".settings td");
        """,
    )
    assert not seen["ran"]
    assert seen["elements"] == [0, 3]  # the data, the viewer and the driver
    assert seen["texts"] == [f'"{HOSTILE}"', HOSTILE, HOSTILE]
    assert HOSTILE in seen["settings"]
