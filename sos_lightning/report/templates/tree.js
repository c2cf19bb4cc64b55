
// Draw one search. Each part comes with a function that shows it as it stood after some step.
const DEEP = 8;
const showValue = (value) => (value === null ? "NaN" : value.toFixed(2));

function withShare(made, share) {
  made.style.setProperty("--share", Math.min(Math.max(share, 0), 1));
  return made;
}

function readBranches(rows) {
  const root = { depth: 0, children: [] };
  const branches = [];
  let time = 0;
  for (const [back, order, label, leaves, outcome, wins, mistakes = [], place] of rows) {
    const parent = branches[branches.length - back] ?? root;
    time = order || time; // a slip that is no step appears with the step above it,
    const branch = { order, label, leaves, outcome, wins, mistakes, place, time };
    Object.assign(branch, { depth: parent.depth + 1, children: [] });
    if (!parent.order && !parent.children.length) parent.time = time; // or with its first child
    parent.children.push(branch);
    branches.push(branch);
  }
  return [root, branches];
}

function drawStep(branch, values) {
  const words = [
    element("span", "label", branch.label),
    branch.leaves && element("span", "leaves", `→ ${branch.leaves}`),
    branch.outcome && element("span", "outcome", branch.outcome),
    ...branch.mistakes.map((kind) => element("span", "mistake", `${kind} error`)),
  ];
  const value = values[branch.order - 1];
  const step = element(
    "div",
    "step",
    branch.order && element("span", "order", String(branch.order)),
    element("span", "what", ...words.filter(Boolean).flatMap((word) => [word, " "])),
    value !== undefined && withShare(element("span", "value", showValue(value)), value),
  );
  step.classList.toggle("dead", branch.outcome === "dead end");
  return step;
}

function drawTree(title, root, branches, values) {
  const heading = element("div", "root", title, values.length && element("small", "", "value"));
  const tree = element("div", "tree", heading);
  const isDeep = branches.some((branch) => branch.depth > DEEP);
  root.item = tree;
  for (const parent of [root, ...branches]) {
    // In a deep tree only a fork indents, and a lone next step follows straight below.
    const follows = isDeep && parent !== root && parent.children.length === 1;
    const list = parent.children.length && !follows && parent.item.appendChild(element("ul", ""));
    for (const branch of parent.children) {
      branch.item = follows ? parent.item : list.appendChild(element("li", ""));
      branch.step = branch.item.appendChild(drawStep(branch, values));
    }
  }
  const latest = branches.toSorted((a, b) => a.time - b.time).at(-1);
  const show = (time, isOver) => {
    for (const { step, order, wins, time: own } of branches) {
      step.classList.toggle("later", !isOver && own > time);
      step.classList.toggle("now", !isOver && order === time && time > 0);
      step.classList.toggle("wins", isOver && Boolean(wins));
    }
    const end = branches.find(({ outcome }) => outcome?.startsWith("goal")) ?? latest;
    const now = (isOver ? end?.step : tree.querySelector(".now"))?.getBoundingClientRect();
    const box = tree.getBoundingClientRect();
    if (now && now.right > box.right) tree.scrollLeft += now.right - box.right;
    if (now && now.left < box.left) tree.scrollLeft += now.left - box.left;
    if (now && (now.top < box.top + heading.offsetHeight || now.bottom > box.bottom)) {
      tree.scrollTop += now.top - box.top - box.height / 2;
    }
  };
  return [tree, show];
}

function drawCritic(values) {
  const bars = values.map((value) => withShare(element("i", ""), value));
  const number = element("b", "");
  const show = (time) => {
    const place = Math.min(time, values.length) - 1;
    number.textContent = place < 0 ? "" : showValue(values[place]);
    bars.forEach((bar, own) => (bar.className = own > place ? "later" : own < place ? "" : "now"));
  };
  return [element("div", "critic", "Critic", number, element("div", "bars", ...bars)), show];
}

function drawGrid(rows, steps) {
  const cells = rows.map((row) =>
    [...row].map((sign) => element("span", sign === "#" ? "wall" : "", !"#.".includes(sign) && sign)),
  );
  const grid = element("div", "grid", ...cells.flat());
  grid.style.setProperty("--columns", cells[0].length);
  const show = (time, isOver) => {
    cells.flat().forEach((cell) => cell.classList.remove("reached", "wins", "now"));
    for (const { order, wins, place } of steps.filter((step) => step.order <= time)) {
      const cell = cells[place[0]]?.[place[1]];
      if (!cell) continue;
      withShare(cell, order / steps.at(-1).order).classList.add("reached");
      if (isOver && wins) cell.classList.add("wins");
      if (!isOver && order === time) cell.classList.add("now");
    }
  };
  return [grid, show];
}

function drawPicture(start, steps) {
  const picture = element("pre", "picture");
  const show = (time) => {
    picture.textContent = steps.findLast((step) => step.order <= time)?.place ?? start;
  };
  return [picture, show];
}

function drawSearch(problem, search, label) {
  const [root, branches] = readBranches(search.rows);
  const placed = branches.filter((b) => b.order && b.place).sort((a, b) => a.order - b.order);
  const parts = [
    problem.grid && drawGrid(problem.grid, placed),
    !problem.grid && problem.picture && drawPicture(problem.picture, placed),
    search.values.length > 0 && drawCritic(search.values),
    drawTree(problem.title, root, branches, search.values),
  ].filter(Boolean);
  const steps = `${search.explored} step${search.explored === 1 ? "" : "s"}`;
  const failure = search.late ? `not counted: its goal came after ${steps}` : `failed after ${steps}`;
  const verdict = search.solved ? `solved in ${steps}` : failure;
  const article = element(
    "article",
    search.solved ? "search solved" : "search",
    element("h3", "", label, element("span", "verdict", verdict)),
    search.ending && element("p", "ending", search.ending),
    ...parts.map(([part]) => part),
  );
  const last = Math.max(0, ...branches.map((branch) => branch.order));
  return { article, last, show: (time) => parts.forEach(([, show]) => show(time, time >= last)) };
}
