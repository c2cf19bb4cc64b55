
// The search viewer: choose two models and a problem, and play their searches.
const sets = JSON.parse(byId("searches").textContent);
const STEP_MILLISECONDS = 350;
// Each has its words, where A and B are the models, and a test of the problem and their searches.
const FILTERS = {
  all: [() => "All problems", () => true],
  solved: [(A, B) => `Solved by ${B}`, (problem, a, b) => b.solved],
  failed: [(A, B) => `Not solved by ${B}`, (problem, a, b) => !b.solved],
  "newly solved": [(A, B) => `Solved by ${B}, and not by ${A}`, (problem, a, b) => b.solved && !a.solved],
  lost: [(A, B) => `Solved by ${A}, and not by ${B}`, (problem, a, b) => a.solved && !b.solved],
  "beyond the teacher": [
    (A, B) => `Solved by ${B}, and not by the teacher within the same limits`,
    (problem, a, b) => b.solved && b.taught === false,
  ],
  difficult: [() => "Not solved by any of the strategies", (problem) => problem.difficult],
};
const unpacked = new Map();
let view = null; // the choices on show, as the address names them
let drawn = [];
let timer = null;
let turns = 0;

function unpack(text) {
  if (!unpacked.has(text)) {
    const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
    unpacked.set(text, new Response(stream).json());
  }
  return unpacked.get(text);
}

function fill(id, labels, chosen, otherwise) {
  const place = labels.includes(chosen) ? labels.indexOf(chosen) : otherwise;
  byId(id).replaceChildren(...labels.map((label) => new Option(label, label)));
  byId(id).selectedIndex = place;
  return place;
}

// "#17" is a problem's place in its file. Otherwise each word must be in its title or its row, in
// any order; the last may be unfinished. Those that have the words in the same order come first.
function search(problems, query) {
  const words = (text) => text.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [];
  const place = query.match(/#(\d+)\s*$/)?.[1];
  if (place) return problems.filter(({ number }) => number === Number(place));
  const wanted = words(query);
  if (!wanted.length) return problems;
  const isOpen = /[\p{L}\p{N}]$/u.test(query);
  const holds = (own) =>
    wanted.every((word, at) => {
      const fits = (each) => (isOpen && at === wanted.length - 1 ? each.startsWith(word) : each === word);
      return own.some(fits) && own.splice(own.findIndex(fits), 1);
    });
  const likeness = (text) => {
    const own = ` ${words(text).join(" ")} `;
    if (own === ` ${wanted.join(" ")} `) return 2 * wanted.length + 1;
    const pairs = wanted.filter((word, at) => own.includes(` ${wanted[at - 1]} ${word} `));
    return holds(words(text)) ? 1 + pairs.length : 0;
  };
  const ranked = problems.map((p) => [Math.max(likeness(p.title), likeness(p.words)), p]);
  return ranked.filter(([rank]) => rank).sort(([a], [b]) => b - a).map(([, problem]) => problem);
}

function showFilters(kept, filter, isPair) {
  for (const button of byId("filters").children) {
    const count = kept[button.value].length;
    const isOptional = ["beyond the teacher", "difficult"].includes(button.value);
    const needsPair = ["newly solved", "lost"].includes(button.value);
    button.textContent = `${button.value} (${count.toLocaleString("en")})`;
    button.hidden = button.value !== filter && (needsPair ? !isPair : isOptional && count === 0);
    button.disabled = count === 0 && button.value !== filter;
    button.setAttribute("aria-pressed", button.value === filter);
  }
}

async function showViewer(chosen) {
  const turn = ++turns;
  const set = sets[fill("set", sets.map(({ name }) => name), chosen.get("set"), 0)];
  const labels = set.models.map(({ label }) => label);
  const first = set.models[fill("first", labels, chosen.get("first"), 0)];
  const second = set.models[fill("second", labels, chosen.get("second"), Math.min(1, labels.length - 1))];
  const packed = [set.problems, first.searches, second.searches];
  const [problems, firsts, seconds] = await Promise.all(packed.map(unpack));
  if (turn !== turns) return false; // a later choice overtook this one

  const order = new Intl.Collator("en", { numeric: true }).compare;
  set.sorted ??= problems.sort((a, b) => order(a.title, b.title));
  const pair = ({ number }) => [firsts[number], seconds[number]];
  const held = set.sorted.filter((problem) => pair(problem).every(Boolean));
  const kept = Object.fromEntries(
    Object.entries(FILTERS).map(([name, [, holds]]) => [name, held.filter((p) => holds(p, ...pair(p)))]),
  );
  const usual = !chosen.has("problem") && kept["newly solved"].length ? "newly solved" : "all";
  const filter = Object.hasOwn(FILTERS, chosen.get("filter")) ? chosen.get("filter") : usual;
  const find = chosen.get("find") ?? "";
  const listed = search(kept[filter], find);
  const problem = listed.find(({ number }) => number === Number(chosen.get("problem"))) ?? listed[0];
  view = { set: sets.length > 1 ? set.name : "", first: first.label, second: second.label, filter };
  view.problem = problem?.number ?? chosen.get("problem") ?? "";

  byId("first-label").hidden = byId("second-label").hidden = labels.length === 1;
  showFilters(kept, filter, first !== second);
  byId("find").value = find;
  byId("problem").replaceChildren(...listed.map((p) => new Option(`${p.title} · #${p.number}`, p.number)));
  byId("problem").value = view.problem;
  byId("previous").disabled = problem === listed[0];
  byId("next").disabled = problem === listed.at(-1);
  const count = (number) => number.toLocaleString("en");
  const which = first.kept || second.kept ? "picked ones, so these counts are no rates" : "the first";
  byId("shown").textContent =
    `${FILTERS[filter][0](first.label, second.label)}: ${count(kept[filter].length)}. The set is ${set.name}.` +
    (find ? ` “${find}” matches ${count(listed.length)} of those.` : "") +
    (held.length < set.total ? ` This page holds ${count(held.length)} of its problems: ${which}.` : "");

  const models = problem ? [...new Set([first, second])] : [];
  drawn = models.map(({ label }, place) => drawSearch(problem, pair(problem)[place], label));
  byId("trees").replaceChildren(...drawn.map(({ article }) => article));
  byId("player").hidden = !problem;
  byId("step").max = Math.max(0, ...drawn.map(({ last }) => last));
  stepTo(Infinity);
  return true;
}

function showStep(time) {
  const last = Number(byId("step").max);
  const now = Math.min(Math.max(time, 0), last);
  byId("step").value = now;
  byId("at").value = `step ${now} of ${last}`;
  drawn.forEach(({ show }) => show(now));
  if (now === last) pause();
}

function pause() {
  clearInterval(timer);
  timer = null;
  byId("play").textContent = "Play";
}

function stepTo(time) {
  pause();
  showStep(time);
}

function play() {
  timer = setInterval(() => showStep(byId("step").valueAsNumber + 1), STEP_MILLISECONDS);
  byId("play").textContent = "Pause";
  if (byId("step").value === byId("step").max) showStep(0);
}

function startViewer() {
  const on = (id, event, act) => byId(id).addEventListener(event, act);
  const change = (changes, replace) => choose({ ...view, ...changes }, replace);
  const neighbour = (by) => byId("problem").options[byId("problem").selectedIndex + by]?.value;
  for (const name of Object.keys(FILTERS)) {
    const button = byId("filters").appendChild(element("button", ""));
    button.value = name;
    button.addEventListener("click", () => change({ filter: name }));
  }
  for (const id of ["first", "second", "problem"]) {
    on(id, "change", () => change({ [id]: byId(id).value }));
  }
  on("set", "change", () => change({ set: byId("set").value, problem: "", find: "" }));
  // A search starts among all problems, and its further letters make no new entries for Back.
  on("find", "input", () => {
    const replace = address().has("find");
    change({ find: byId("find").value, problem: "", filter: replace ? view.filter : "all" }, replace);
  });
  on("previous", "click", () => change({ problem: neighbour(-1) }));
  on("next", "click", () => change({ problem: neighbour(1) }));
  on("play", "click", () => (timer === null ? play() : pause()));
  on("back", "click", () => stepTo(byId("step").valueAsNumber - 1));
  on("forward", "click", () => stepTo(byId("step").valueAsNumber + 1));
  on("step", "input", () => stepTo(byId("step").valueAsNumber));
  watch(async (chosen, isLink) => {
    // An address that names nothing here, such as #curves, stays as it is.
    if (!(await showViewer(chosen)) || !Object.keys(view).some((name) => chosen.has(name))) return;
    record(view, true); // where it left a choice open, or a filter left its problem out
    if (isLink) byId("viewer").scrollIntoView();
  });
}

if (sets.length) startViewer();
