// The page, from top to bottom.

const SECTIONS = [
  ["overview", "Models and devices", overview,
    "Each device's best median back to back, at the smallest batch that most devices ran. Ratios are to the fastest, with 95% intervals."],
  ["fidelity", "Speed and fidelity", fidelity,
    "Up and left is better. Upright lines are the fp32 runs. SNR is against the float model, or under --against the old one."],
  ["load", "Latency under load", underLoad,
    "From a request's due time to its answer, with 95% intervals. A p99 that is unknown or overloaded is not drawn."],
  ["tokens", "Tokens a second", tokens, "New tokens after the first, over the whole batch: longer is better."],
  ["comparison", "Which is fastest", comparison,
    "The newest ok run on each device: shorter is better. Whiskers and brackets are 95% intervals; ratios are to the fastest."],
  ["batch", "Batch size", batchSizes,
    "What a larger batch costs in latency (left, lower is better) and gains in throughput (right, higher is better)."],
  ["spread", "Steadiness", spreads,
    "Dots are samples. The box holds half of them, and the whiskers run from p1 to p99: narrower is steadier."],
  ["history", "History", timeline,
    "Median latency over time. A ring marks a lasting change, found over all of the page's runs."],
  ["trouble", "Warnings and failures", trouble, "Runs that failed or gave wrong outputs are in no chart."],
  ["runs", "Runs and kernels", runList, "Choose a heading to sort, and a run for its hardware, software and kernels."],
];

function show() {
  const runs = data.runs.filter(allowed);
  forgetCharts();
  const built = SECTIONS.map(([id, title, build, lead]) => ({ id, title, lead, content: runs.length && build(runs) })).filter((each) => each.content);
  const section = ({ id, title, lead, content }) => el("section", { id }, el("h2", {}, title), el("p", { className: "lead" }, lead), content);
  const parts = runs.length ? [deviceKey(runs), ...built.map(section)] : [el("h2", { className: "soft" }, "No run matches these filters.")];
  document.querySelector("main").replaceChildren(...parts);
  document.getElementById("contents").replaceChildren(...built.map(({ id, title }) => link("section", id, showSection, title)));
  document.getElementById("count").textContent = `${runs.length.toLocaleString("en")} of ${plural(data.runs.length, "run")}`;
  document.getElementById("clear").hidden = FILTERS.every(({ chosen }) => !chosen.size);
}

const showSection = () => document.getElementById(view().get("section"))?.scrollIntoView();

function showView() {
  showFilters(show);
  show();
  showSection();
  showRun();
}

const days = distinct([data.runs.at(-1), data.runs[0]].map(day));
const models = distinct(data.workloads.map((workload) => workload.model));
document.getElementById("scope").textContent =
  `${plural(models.length, "model")} on ${plural(DEVICES.length, "device")}, ${days.join(" to ")}${data.asked && `, chosen by: ${data.asked}`}`;
document.getElementById("left-out").append(...data.leftOut.map((line) => el("p", {}, line)));
matchMedia("screen and (prefers-color-scheme: dark)").addEventListener("change", show);
addEventListener("hashchange", showView);
showView();
