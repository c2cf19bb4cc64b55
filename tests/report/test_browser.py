from math import nan

import pytest
from playwright.sync_api import expect

from sos_lightning.tasks.maze import Mazes

pytestmark = pytest.mark.slow

HOSTILE = "</script><img src=x onerror=ran=1><script>ran=1</script>"
BROKEN_WORDS = """() => {
  const broken = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    for (const word of walker.currentNode.data.matchAll(/\\w+/g)) {
      const range = new Range();
      range.setStart(walker.currentNode, word.index);
      range.setEnd(walker.currentNode, word.index + word[0].length);
      if (range.getClientRects().length > 1) broken.push(word[0]);
    }
  }
  return broken;
}"""


def shows(tab, target, pressed):
    """The trees, the drop-down and the filter all agree."""
    title = f"{target} from [{target - 2}, 1, 1]"
    expect(tab.locator(".root")).to_contain_text([title, title])
    expect(tab.locator("#problem option:checked")).to_contain_text(title)
    expect(tab.locator("#filters [aria-pressed=true]")).to_contain_text(pressed)


def test_the_reader_chooses_the_baseline_and_the_two_models(make_run, browse):
    tab = browse(make_run(solved=6, problems=10, control=[0, 7]))
    after = tab.locator(".differences tr:visible", has_text="after")
    expect(after).to_contain_text("+50.0")
    tab.select_option(".baseline", "control")
    expect(after).to_contain_text("+40.0 (-8.8 to +75.5)")

    shows(tab, 13, "newly solved (5)")  # a control that comes last hides nothing
    tab.select_option("#first", "control")
    tab.click("#filters [value=lost]")
    shows(tab, 19, "lost (1)")
    expect(tab.locator(".verdict")).to_have_text(["solved in 2 steps", "failed after 0 steps"])
    tab.reload()
    shows(tab, 19, "lost (1)")
    expect(after).to_contain_text("+40.0")


def test_the_address_keeps_the_problem_through_filters_links_reloads_and_back(make_run, browse):
    tab = browse(make_run(solved=6, problems=200))
    tab.click("#next")
    shows(tab, 14, "newly solved")
    assert tab.url.endswith("#first=before&second=after&filter=newly+solved&problem=3")
    tab.click("#filters [value=all]")
    shows(tab, 14, "all (200)")
    tab.click("nav a[href='#curves']")
    assert tab.url.endswith("filter=all&problem=3")
    tab.select_option("#problem", "200")
    shows(tab, 211, "all")
    tab.reload()
    shows(tab, 211, "all")
    tab.go_back()
    shows(tab, 14, "all")
    tab.goto("about:blank")
    tab.go_back()
    shows(tab, 14, "all")
    tab.go_back()
    shows(tab, 14, "newly solved")
    tab.click("#filters [value=failed]")
    shows(tab, 18, "failed")
    assert tab.url.endswith("filter=failed&problem=7")

    for query, target in [("1 150 152", 152), ("#17", 28)]:
        tab.fill("#find", "")
        tab.locator("#find").press_sequentially(query)
        shows(tab, target, "all")
        expect(tab.locator("#problem option")).to_have_count(1)
    tab.fill("#find", "999")
    expect(tab.locator("#shown")).to_contain_text("matches 0")
    expect(tab.locator(".search")).to_have_count(0)


def test_a_search_plays_with_its_critic_even_past_a_nan(make_run, browse):
    tab = browse(make_run(slip="1 + 1 3", values=[0.25, nan, 0.75]))
    after = tab.locator(".search").last
    expect(after.locator(".value")).to_have_text(["0.25", "NaN", "0.75"])
    expect(after.locator(".wins .label")).to_have_text(["11+1=12", "12+1=13"])
    expect(after.locator(".mistake")).to_have_text(["arithmetic error"])
    tab.clock.install()
    tab.clock.pause_at(tab.evaluate("Date.now() / 1000 + 60"))
    tab.click("#play")
    expect(after.locator(".step.later")).to_have_count(3)
    tab.clock.run_for(400)
    expect(after.locator(".critic b")).to_have_text("0.25")
    tab.click("#forward")  # which pauses
    tab.clock.run_for(2000)
    expect(after.locator(".step.now .order")).to_have_text("2")
    tab.click("#play")
    tab.clock.run_for(2000)
    expect(after.locator(".critic b")).to_have_text("0.75")
    expect(tab.locator("#play")).to_have_text("Play")


def test_a_search_spreads_over_a_maze_and_a_cut_one_says_so(maze_run, browse):
    tab = browse(maze_run)
    cut, whole = tab.locator(".search").all()
    expect(cut.locator(".ending")).to_have_text("cut off by the token limit")
    expect(cut.locator(".mistake")).to_have_count(0)

    def places(kind):
        cells = whole.locator(".grid span").evaluate_all("all => all.map(cell => cell.className)")
        return [divmod(place, 4) for place, cell in enumerate(cells) if kind in cell.split()]

    assert places("wall") == [(0, 3), (1, 1), (1, 3), (2, 1), (3, 1), (3, 2), (3, 3)]
    assert places("wins") == [(0, 1), (0, 2), (1, 2), (2, 2), (2, 3)]
    for step in (0, 1, 2):
        tab.locator("#step").fill(str(step))
        assert (len(places("reached")), places("wins")) == (step, [])


def test_a_puzzle_with_no_grid_shows_each_states_picture(maze_run, browse, monkeypatch):
    monkeypatch.setattr(Mazes, "grid", lambda self, problem: None)
    monkeypatch.setattr(Mazes, "picture", lambda self, problem, state: f"<at {state}>")
    tab = browse(maze_run)
    expect(tab.locator(".picture").last).to_have_text("<at (2, 3)>")
    tab.locator("#step").fill("0")
    expect(tab.locator(".picture").last).to_have_text("<at (0, 0)>")


def test_lines_can_be_hidden_and_read_by_pointer_and_keyboard(make_run, browse):
    tab = browse(make_run("a/seed=0"), make_run("a/seed=1", 1), make_run("b", 3, lambda_=2))
    chart = tab.locator(".chart").first
    plot, reading = chart.locator(".plot"), chart.locator(".reading")
    plot.focus()
    tab.keyboard.press("ArrowLeft")
    expect(reading).to_have_text("update 30b: apa0.75a: apa0.4375 (0.375 to 0.5)")
    expect(chart.locator("[id$='series0-swap20']")).to_have_text("20")

    chart.get_by_role("button", name="b: apa").click()
    expect(
        tab.locator("#curves [id*='-series1-']:visible, #kl [id*='-series1-']:visible")
    ).to_have_count(0)
    expect(chart.locator("[id$='series0-band']")).to_be_visible()
    plot.hover(position={"x": 10, "y": 100})
    expect(reading).to_have_text("update 0a: apa0.0625 (0 to 0.125)")


def test_on_a_phone_nothing_scrolls_sideways_and_no_word_breaks(make_run, browse):
    tab = browse(
        make_run("pretrained_openings"), make_run("self_improvement", lambda_=2), width=375
    )
    assert tab.evaluate("document.documentElement.scrollWidth") <= 375
    assert tab.evaluate(BROKEN_WORDS) == []


def test_hostile_text_is_shown_and_never_run(make_run, make_text_run, browse):
    name = "'\"><img src=x onerror=ran=1>"
    folders = (
        make_run(name, lambda_=HOSTILE, slip=HOSTILE),
        make_run(),
        make_text_run(*[HOSTILE] * 3),
    )
    tab = browse(*folders, without_policy=True)  # so that only escaping protects it
    tab.locator(".plot").first.focus()
    expect(tab.locator(".reading").first).to_contain_text(name)
    for part in (".label", ".prompt", ".answers p", ".settings"):
        expect(tab.locator(part).first).to_contain_text(HOSTILE)
    assert not tab.evaluate("'ran' in window")
    assert (tab.locator("img").count(), tab.locator("script").count()) == (0, 2)
