// What the scripts share. Whatever came from a run reaches the page as a text node, never as markup.
"use strict";

const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

// The address holds every choice, and the controls only ever change the address. So Back, a reload
// and a shared link all show what a click did.
const address = () => new URLSearchParams(location.hash.slice(1));
const watchers = [];
const refresh = (isLink) => watchers.forEach((watcher) => watcher(address(), isLink));

function record(changes, replace) {
  const chosen = new URLSearchParams([...address()].filter(([, value]) => value));
  for (const [name, value] of Object.entries(changes)) {
    if (value === "") chosen.delete(name);
    else chosen.set(name, value);
  }
  history[replace ? "replaceState" : "pushState"](null, "", `#${chosen}`);
}

function choose(changes, replace = false) {
  record(changes, replace);
  refresh(false);
}

function watch(watcher) {
  watchers.push(watcher);
  watcher(address(), true);
}
addEventListener("hashchange", () => refresh(true));

for (const link of document.querySelectorAll("nav a")) {
  link.addEventListener("click", (event) => {
    event.preventDefault(); // following it would wipe the choices from the address
    const section = byId(link.hash.slice(1));
    section.tabIndex = -1;
    section.focus({ preventScroll: true });
    section.scrollIntoView();
  });
}

for (const select of document.querySelectorAll(".baseline")) {
  const labels = [...select.options].map((option) => option.text);
  const bodies = select.closest(".contest").querySelectorAll("tbody");
  select.addEventListener("change", () => choose({ [select.name]: select.value }));
  watch((chosen) => {
    select.selectedIndex = Math.max(labels.indexOf(chosen.get(select.name)), 0);
    bodies.forEach((body, place) => (body.hidden = place !== select.selectedIndex));
  });
}
