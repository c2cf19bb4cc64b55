// The search viewer. Whatever came from a run reaches the page as a text node, never as markup.
"use strict";

const byId = (id) => document.getElementById(id);
const sets = JSON.parse(byId("searches").textContent);
let filter = "newly solved";

const currentSet = () => sets[byId("set").selectedIndex];
const filtered = () => currentSet().problems.filter((problem) => problem.tags.includes(filter));
const title = (problem) => `${problem.target} from ${problem.nums.join(", ")}`;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

function drawValue(value) {
  const bar = element("span", "value", value.toFixed(2));
  bar.style.setProperty("--share", Math.min(Math.max(value, 0), 1));
  return bar;
}

function drawBranch(branch, values) {
  const words = [
    element("span", "label", branch.label),
    branch.leaves && element("span", "leaves", `→ ${branch.leaves}`),
    branch.outcome && element("span", "outcome", branch.outcome),
    ...(branch.mistakes ?? []).map((kind) => element("span", "mistake", `${kind} error`)),
  ];
  const value = values[branch.order - 1];
  const step = element(
    "div",
    "step",
    branch.order && element("span", "order", String(branch.order)),
    element("span", "what", ...words.filter(Boolean).flatMap((word) => [word, " "])),
    value !== undefined && drawValue(value),
  );
  step.classList.toggle("wins", Boolean(branch.wins));
  step.classList.toggle("dead", branch.outcome === "dead end");
  return element("li", "", step, branch.children && drawBranches(branch.children, values));
}

function drawBranches(branches, values) {
  return element("ul", "", ...branches.map((branch) => drawBranch(branch, values)));
}

function verdict(search) {
  const steps = `${search.explored} step${search.explored === 1 ? "" : "s"}`;
  if (search.solved) return `solved in ${steps}`;
  const tooLate = search.branches.some((branch) => branch.wins);
  return tooLate ? `over budget: ${steps}` : `not solved after ${steps}`;
}

function drawSearch(problem, search, stage) {
  const critic = search.values.length > 0 && element("small", "", "value");
  return element(
    "article",
    search.solved ? "search solved" : "search",
    element("h3", "", stage, element("span", "verdict", verdict(search))),
    element(
      "div",
      "tree",
      element("div", "root", title(problem), critic),
      drawBranches(search.branches, search.values),
      search.ending && element("div", "outcome", search.ending),
    ),
  );
}

function showProblem() {
  const place = byId("problem").selectedIndex;
  const problem = filtered()[place];
  const { stages } = currentSet();
  byId("trees").replaceChildren(
    ...problem.searches.map((search, index) => drawSearch(problem, search, stages[index])),
  );
  byId("previous").disabled = place === 0;
  byId("next").disabled = place === byId("problem").length - 1;
}

function showFilter(name) {
  filter = name;
  for (const button of byId("filters").children) {
    button.setAttribute("aria-pressed", button.value === name);
  }
  const problems = filtered();
  const total = currentSet().counts[name];
  byId("problem").replaceChildren(...problems.map((problem) => new Option(title(problem))));
  byId("shown").textContent =
    `${currentSet().run}: this page holds ${problems.length} of these ${total} problems` +
    (problems.length < total ? ", chosen to keep some of each kind." : ".");
  showProblem();
}

function showSet() {
  const { counts } = currentSet();
  const buttons = Object.entries(counts).map(([name, count]) => {
    const button = element("button", "", `${name} (${count})`);
    button.value = name;
    button.disabled = count === 0;
    button.addEventListener("click", () => showFilter(name));
    return button;
  });
  byId("filters").replaceChildren(...buttons);
  showFilter(counts[filter] ? filter : "all");
}

function move(by) {
  byId("problem").selectedIndex += by;
  showProblem();
}

byId("set").append(...sets.map((set) => new Option(`${set.run}: ${set.stages.join(", ")}`)));
byId("set").addEventListener("change", showSet);
byId("problem").addEventListener("change", showProblem);
byId("previous").addEventListener("click", () => move(-1));
byId("next").addEventListener("click", () => move(1));
showSet();
