// The page, from top to bottom.

const SECTIONS = [
  ["comparison", "Which is fastest", comparison,
    "The newest ok run on each device: shorter is better. Whiskers and brackets are 95% intervals; ratios are to the fastest."],
  ["batch", "Batch size", batchSizes,
    "What a larger batch costs in latency (left, lower is better) and gains in throughput (right, higher is better)."],
  ["spread", "Steadiness", spreads,
    "Dots are samples. The box holds half of them, and the whiskers run from p1 to p99: narrower is steadier. Drag to zoom, double-click to go back."],
  ["history", "History", timeline,
    "Median latency over time. A ring marks a lasting change, found over all of the page's runs."],
  ["trouble", "Warnings and failures", trouble, "Runs that failed or gave wrong outputs are in no chart."],
  ["runs", "Runs and kernels", runList, "Open a run for its hardware, software and kernels."],
];

function show() {
  const runs = data.runs.filter(allowed);
  const section = ([id, title, build, lead]) =>
    el("section", { id }, el("h2", {}, title), el("p", { className: "lead" }, lead), build(runs));
  forgetCharts();
  const parts = runs.length
    ? [deviceKey(runs), ...SECTIONS.map(section)]
    : [el("h2", { className: "soft" }, "No run matches these filters.")];
  document.querySelector("main").replaceChildren(...parts);
  document.getElementById("count").textContent = `${runs.length.toLocaleString("en")} of ${plural(data.runs.length, "run")}`;
  document.getElementById("clear").hidden = FILTERS.every(({ chosen }) => !chosen.size);
}

const days = distinct([data.runs.at(-1), data.runs[0]].map((run) => localTime(run.time, 10)));
const models = distinct(data.workloads.map((workload) => workload.model));
document.getElementById("scope").textContent =
  `${plural(models.length, "model")} on ${plural(DEVICES.length, "device")}, ${days.join(" to ")}${data.asked && `, chosen by: ${data.asked}`}`;
document.getElementById("contents").append(...SECTIONS.map(([id, title]) => el("a", { href: `#${id}` }, title)));
document.getElementById("left-out").append(...data.leftOut.map((line) => el("p", {}, line)));
matchMedia("screen and (prefers-color-scheme: dark)").addEventListener("change", show);
showFilters(show);
show();
