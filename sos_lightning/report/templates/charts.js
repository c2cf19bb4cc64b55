
// Hide a chart's lines, and read its values. A point is [step, left, top, words], placed in percent.
const hiddenLabels = new Set();
const hiders = [...document.querySelectorAll(".chart")].map(enliven);

function enliven(chart) {
  const series = JSON.parse(chart.dataset.series);
  const [plot, marks, reading] = [".plot", ".marks", ".reading"].map((s) => chart.querySelector(s));
  const buttons = chart.querySelectorAll(".legend button");
  const shown = () => series.filter(({ label }) => !hiddenLabels.has(label));
  const points = () => shown().flatMap((one) => one.points);
  let current = null;

  function read(step) {
    current = step;
    const found = shown()
      .map((one) => [one, one.points.find(([at]) => at === step)])
      .filter(([, point]) => point)
      .sort(([, a], [, b]) => a[2] - b[2]);
    reading.hidden = found.length === 0;
    reading.replaceChildren(element("b", "", `${chart.dataset.unit} ${step}`));
    marks.replaceChildren();
    for (const [{ label, color, linestyle }, [, left, top, words]] of found) {
      const [key, mark] = [element("i", linestyle), element("i", "")];
      key.style.color = color;
      Object.assign(mark.style, { color, left: `${left}%`, top: `${top}%` });
      reading.append(element("div", "", key, element("span", "", label), words));
      marks.append(mark);
    }
  }

  function point(event) {
    const box = plot.getBoundingClientRect();
    const x = (100 * (event.clientX - box.left)) / box.width;
    const y = (100 * (event.clientY - box.top)) / box.height;
    const distance = ([, left, top]) => Math.hypot(left - x, (top - y) / 4);
    read(points().sort((a, b) => distance(a) - distance(b))[0]?.[0]);
  }

  function move(by) {
    const steps = [...new Set(points().map(([step]) => step))].sort((a, b) => a - b);
    read(steps[Math.min(Math.max(steps.indexOf(current) + by, 0), steps.length - 1)]);
    // A frame later, since the browser scrolls to what it has just focused.
    requestAnimationFrame(() => reading.scrollIntoView({ block: "nearest" }));
  }

  plot.addEventListener("pointermove", point);
  plot.addEventListener("pointerdown", point);
  plot.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && read(null));
  plot.addEventListener("focus", () => current === null && move(Infinity));
  plot.addEventListener("blur", () => read(null));
  plot.addEventListener("keydown", (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    if (!by || event.altKey) return;
    event.preventDefault();
    move(by);
  });
  series.forEach(({ label }, place) =>
    buttons[place].addEventListener("click", () => {
      if (!hiddenLabels.delete(label)) hiddenLabels.add(label);
      hiders.forEach((hide) => hide());
    }),
  );
  return () =>
    series.forEach(({ label }, place) => {
      buttons[place].setAttribute("aria-pressed", !hiddenLabels.has(label));
      for (const part of plot.querySelectorAll(`[id*="-series${place}-"]`)) {
        part.classList.toggle("off", hiddenLabels.has(label));
      }
    });
}
