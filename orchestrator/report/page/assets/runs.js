// The sections that list runs.

const describe = ({ workload, place }) =>
  `${workload.model}, batch ${workload.batch}, ${workload.precision}, ${place.label}`;

function troubleCard(found) {
  const [{ kind, code, message }] = found;
  const { node, body, row } = table([">run", "what ran", "message"]);
  const more = paged(body, found, 10, (each) => row([String(each.run.id), describe(each.run), each.message]));
  const summary = el("summary", {}, el("b", { className: kind }, code), ` in ${plural(found.length, "run")}`, span("soft", `. Newest: ${message}`));
  return el("details", { className: "card" }, summary, node, more);
}

function trouble(runs) {
  const failures = runs.filter((run) => run.problem).map((run) => ({ run, kind: "bad", code: run.problem[0], message: run.problem[1] }));
  const warnings = runs.flatMap((run) => run.warnings.map(([code, message]) => ({ run, kind: "warn", code, message })));
  const kinds = groups([...failures, ...warnings], (each) => `${each.kind} ${each.code}`);
  return cards(kinds, 20, troubleCard, "None of these runs failed or has a warning.");
}

function profileTable({ summary, warnings, kernels }) {
  const { node, body, row } = table([">ms", ">share", ">GFLOP/s", ">of peak", "origin", ">calls", "operators", "shapes", "kernel"]);
  const percent = (share, digits) => (share == null ? "" : `${(100 * share).toFixed(digits)}%`);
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
    ["job", String(run.job)],
    ["tags", run.tags.join(", ")],
    ["output check", run.check],
    run.problem ?? [],
    ...run.warnings,
    ["measured", run.remarks],
    ["generation", run.generation],
    ["fidelity", run.fidelity],
    ["accuracy", run.accuracy],
    ...(run.worker?.facts ?? []),
    ["kernels", run.kernelCounts],
  ];
  const list = facts.filter(([, value]) => value).flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]);
  return [el("dl", {}, list), ...kernelTable(run)];
}

function runList(runs) {
  const headings = [">run", "when", "model", ">batch", "precision", "device and runtime", "status", ">median ms", ">95% interval", ">items/s", "warnings"];
  const { node, body, row } = table(headings);
  function build(run) {
    const { workload, ms } = run;
    const button = el("button", { ariaExpanded: "false" }, String(run.id));
    const line = row([
      button,
      span("number", localTime(run.time)),
      workload.model,
      String(workload.batch),
      workload.cold ? `${workload.precision}, cold cache` : workload.precision,
      marked(run.place),
      span(run.problem ? "bad" : "", run.status),
      ...(ms ? [number(ms.median), interval(ms), number(run.rate.median)] : ["", "", ""]),
      span("warn", run.warnings.map(([code]) => code).join(", ")),
    ]);
    let detail;
    line.className = "run";
    line.onclick = () => {
      detail ??= el("tr", {}, el("td", { className: "detail", colSpan: headings.length }, runDetail(run)));
      if (detail.isConnected) detail.remove();
      else line.after(detail);
      button.ariaExpanded = String(detail.isConnected);
    };
    return line;
  }
  return [el("div", { className: "card" }, node, paged(body, runs, 25, build))];
}
