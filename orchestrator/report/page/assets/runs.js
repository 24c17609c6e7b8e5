// The sections that list runs.

const describe = ({ workload, place }) =>
  `${workload.model}, batch ${workload.batch}, ${workload.precision}, ${place.label}`;

function troubleCard(found) {
  const [{ kind, code, message }] = found;
  const { node, body, row } = table([">run", "what ran", "message"]);
  const more = paged(body, found, 10, (each) => row([runLink(each.run, String(each.run.id)), describe(each.run), each.message]));
  const summary = el("summary", {}, el("b", { className: kind }, code), ` in ${plural(found.length, "run")}`, span("soft", `. Newest: ${message}`));
  return el("details", { className: "card" }, summary, node, more);
}

function trouble(runs) {
  const failed = runs.filter((run) => run.problem).map((run) => ({ run, kind: "bad", code: run.problem[0], message: run.problem[1] }));
  const warnings = runs.flatMap((run) => run.warnings.map(([code, message]) => ({ run, kind: "warn", code, message })));
  const kinds = groups([...failed, ...warnings], (each) => `${each.kind} ${each.code}`);
  return cards(kinds, 20, troubleCard, "None of these runs failed or has a warning.");
}

function profileTable({ summary, warnings, kernels }) {
  const { node, body, row } = table([">ms", ">share", ">GFLOP/s", ">of peak", "origin", ">calls", "operators", "shapes", "kernel"]);
  const build = (kernel) =>
    row([
      number(kernel.ms, kernels[0].ms),
      percent(kernel.share, 1),
      kernel.gflops == null ? "" : number(kernel.gflops, Math.max(100, kernel.gflops)),
      percent(kernel.ofPeak, 0),
      span(kernel.origin === "unscheduled" ? "warn" : "", kernel.origin),
      String(kernel.calls),
      kernel.operators,
      kernel.shapes,
      kernel.name,
    ]);
  const remarks = [el("p", { className: "soft" }, summary), ...warnings.map((each) => el("p", { className: "warn" }, each))];
  return [...remarks, node, paged(body, kernels, 50, build)];
}

function kernelTable(run) {
  if (run.profile != null) return profileTable(data.profiles[run.profile]);
  const kernels = data.kernels[run.kernels];
  if (!kernels) {
    const why = run.kernelCounts ? `This page leaves out its kernels; see: orch show ${run.id} --json` : "It has no compiled kernels.";
    return [el("p", { className: "soft" }, why)];
  }
  const { node, body, row } = table(["kernel", "operators", "shapes", "origin", ">calls", ">flops per call"]);
  const build = ([name, operators, shapes, origin, calls, flops]) =>
    row([name, operators, shapes, span(origin === "unscheduled" ? "warn" : "", origin), String(calls), flops.toLocaleString("en")]);
  return [node, paged(body, kernels, 50, build)];
}

function runDetail(run) {
  const facts = [
    ["workload", run.workload.detail],
    ["job", `${run.job}, ${localTime(run.time)}`],
    ["latency", run.rate && `median ${number(run.ms.median)} ms (${interval(run.ms)}), p99 ${tail(run)}`],
    ["tags", run.tags.join(", ")],
    ["output check", run.check],
    run.problem ?? [],
    ...run.warnings,
    ["measured", run.remarks],
    ...Object.entries(run.quality ?? {}),
    ...(run.worker?.facts ?? []),
    ["kernels", run.kernelCounts],
    ["profile", run.profiled != null && run.profile == null && `left out of this page; see: orch profiles show ${run.profiled}`],
  ];
  const list = facts.filter(([, value]) => value).flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]);
  return [el("dl", {}, list), ...kernelTable(run)];
}

// Opens the run that the address names, or closes the one that it no longer does.
function showRun() {
  const [dialog, key] = [document.querySelector("dialog"), view().get("run")];
  if (key == null) return dialog.close();
  const run = data.runs.find((each) => each.key === key);
  function close() {
    remember("run");
    dialog.close();
  }
  const title = el("h3", {}, run ? `Run ${run.id}: ${describe(run)}` : `This page has no run ${key}.`);
  dialog.replaceChildren(el("div", { className: "title" }, title, el("button", { onclick: close }, "Close")), ...(run ? runDetail(run) : []));
  dialog.oncancel = close;
  if (!dialog.open) dialog.showModal();
}

const precisionOf = ({ workload }) => [workload.precision, workload.cold && "cold cache", workload.traffic].filter(Boolean).join(", ");
const codesOf = (run) => run.warnings.map(([code]) => code).join(", ");
const statusOf = (run) => (run.problem?.[0] ?? run.status) + (run.profiled == null ? "" : ", profiled");

// A heading, what to sort by, and what to show if that is something else.
const COLUMNS = [
  [">run", (run) => run.id, (run) => runLink(run, String(run.id))],
  ["when", (run) => run.time, (run) => localTime(run.time)],
  ["model", (run) => run.workload.model],
  [">batch", (run) => run.workload.batch],
  ["precision", precisionOf],
  ["device and runtime", (run) => run.place.label, (run) => marked(run.place)],
  ["status", statusOf, (run) => span(run.problem ? "bad" : "", statusOf(run))],
  [">median ms", (run) => run.ms?.median, ({ ms }) => (ms ? number(ms.median) : "")],
  [">95% interval", ({ ms }) => ms && (ms.high - ms.low) / ms.median, ({ ms }) => (ms ? interval(ms) : "")],
  [">items/s", (run) => run.rate?.median, ({ rate }) => (rate ? number(rate.median) : "")],
  ["warnings", codesOf, (run) => codesOf(run) && span("warn", codesOf(run))],
].map(([heading, value, cell = (run) => String(value(run))]) => ({ heading, name: heading.replace(">", ""), value, cell }));

function searched(runs, query) {
  const words = query.toLowerCase().split(/\s+/);
  const said = (run) => [run.id, day(run), describe(run), precisionOf(run), statusOf(run), run.problem?.[1], codesOf(run), ...run.tags];
  return runs.filter((run) => ((text) => words.every((word) => text.includes(word)))(said(run).join(" ").toLowerCase()));
}

// `order` is a column's name, after "-" for the greatest first. Runs that lack the value come last either way.
function sorted(runs, order) {
  const [sign, column] = [order.startsWith("-") ? -1 : 1, COLUMNS.find(({ name }) => name === order.replace(/^-/, ""))];
  const compare = (a, b) => (a == null || b == null ? (a == null) - (b == null) : sign * (typeof a === "string" ? naturally(a, b) : a - b));
  return column ? runs.sort((a, b) => compare(column.value(a), column.value(b))) : runs;
}

function runList(runs) {
  const list = el("div", {});
  const search = el("input", { type: "search", placeholder: "Search runs, tags and errors", ariaLabel: "Search", value: view().get("search") ?? "" });
  search.oninput = () => {
    remember("search", search.value || null);
    fill();
  };
  function fill() {
    const order = view().get("sort") ?? "-when";
    const arrow = (name) => (order === name ? " ↑" : order === `-${name}` ? " ↓" : "");
    const heading = (name) => link("sort", order === name ? `-${name}` : name, fill, name + arrow(name));
    const { node, body, row } = table(COLUMNS.map((column) => column.heading), heading);
    const found = sorted(searched(runs, search.value), order);
    const build = (run) => Object.assign(row(COLUMNS.map(({ cell }) => cell(run))), { className: "run" });
    list.replaceChildren(node, paged(body, found, 25, build), el("p", { className: "soft" }, `${plural(found.length, "run")} found.`));
  }
  fill();
  return [el("div", { className: "card" }, search, list)];
}
