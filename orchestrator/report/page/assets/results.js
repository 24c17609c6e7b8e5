// The sections that have charts. Each takes the chosen runs, newest first, and returns its elements.

const NO_RESULT = "No ok run matches the filters.";
const MOST_ROWS = 16; // in one chart
const pairOf = (faster, slower) => slower.against?.[faster.index];
const workloadCard = ({ model, batch, detail }, ...children) => card(`${model}, batch ${batch}`, detail, ...children);
const overflow = (items, what) =>
  items.length > MOST_ROWS ? [`${items.length - MOST_ROWS} ${what} are not drawn; filter by device.`] : [];

// The devices whose name has stood for more than one kind of hardware.
const AMBIGUOUS = new Set(
  groups(data.runs.filter((run) => run.worker), (run) => run.place.device)
    .filter((runs) => runs.some((run) => run.worker.summary !== runs[0].worker.summary))
    .map(([run]) => run.place.device),
);

function deviceKey(runs) {
  const ranked = byWorkload(runs).flatMap(standing).filter((run) => run.worker);
  const kinds = groups(ranked, (run) => `${run.place.device}\n${run.worker.summary}`);
  kinds.sort(([a], [b]) => naturally(a.place.device, b.place.device));
  const entry = ([{ place, worker }]) => marked(place, [el("b", {}, place.device), span("soft", ` ${worker.summary}`)], "■");
  return el("div", { id: "devices" }, kinds.slice(0, MOST_ROWS).map(entry));
}

// A winner is named only when every other run's verdict is `slower`.
function answer([best, ...others]) {
  const name = el("b", {}, best.place.label);
  if (!others.length) return ["Only ", name, " has a result."];
  if (others.some((run) => !pairOf(best, run))) return [name, " has the lowest median; no verdict is stored."];
  const close = others.find((run) => pairOf(best, run).verdict !== "slower");
  if (!close) return [name, " is fastest."];
  const both = [name, " and ", el("b", {}, close.place.label)];
  return pairOf(best, close).verdict === "same" ? [...both, " are within 5%."] : ["Inconclusive between ", ...both, "."];
}

function comparisonNotes(shown, newest) {
  const cautions = distinct(shown.flatMap((run) => pairOf(shown[0], run)?.cautions ?? []));
  function warned(code) {
    const runs = shown.filter((run) => run.warnings.some(([own]) => own === code));
    const named = runs.map((run) => `run ${run.id} (${run.place.label})`).join(", ");
    return [span("warn", code), span("soft", ` in ${runs.length > 1 && runs.length === shown.length ? "every run" : named}`)];
  }
  const hardware = (run) => span("soft", `${run.place.label} ran on ${run.worker?.summary ?? "unknown hardware"}.`);
  const unranked = (run) => span("bad", `${run.place.label}: its newest run, ${run.id}, is not ranked (${run.status}).`);
  return [
    ...shown.filter((run) => run.generation).map((run) => span("", `${run.place.label}: ${run.generation}.`)),
    ...newest.filter((run) => !run.ms).slice(0, MOST_ROWS).map(unranked),
    ...cautions.map((index) => span("warn", data.cautions[index])),
    ...distinct(shown.flatMap((run) => run.warnings.map(([code]) => code))).map(warned),
    ...shown.filter((run) => AMBIGUOUS.has(run.place.device)).map(hardware),
  ];
}

function comparisonCard(runs) {
  const all = standing(runs);
  const shown = all.slice(0, MOST_ROWS);
  const newest = groups(runs, (run) => run.place).map(([run]) => run);
  return workloadCard(
    shown[0].workload,
    el("p", { className: "answer" }, answer(shown)),
    barChart(shown, (run) => pairOf(shown[0], run)?.ratio ?? ""),
    notes([...overflow(all, "slower results"), ...comparisonNotes(shown, newest)]),
  );
}

function comparison(runs) {
  const workloads = byWorkload(runs).filter((each) => each.some((run) => run.ms));
  const contested = (each) => standing(each).length > 1;
  return cards(workloads.sort((a, b) => contested(b) - contested(a)), 6, comparisonCard, NO_RESULT);
}

function bestTable(series, label) {
  const known = ([field]) => series.flat().some((run) => run[field]);
  const yields = [["perWatt", ">most items/s per watt"], ["perPrice", ">most items/s per unit of price"]].filter(known);
  const headings = ["device and runtime", ">lowest latency", ">highest throughput", ">p99 at that batch"];
  const { node, body, row } = table([...headings, ...yields.map(([, heading]) => heading)]);
  const at = (run, text) => [text, span("soft", ` at batch ${run.workload.batch}`)];
  for (const runs of series) {
    const quickest = least(runs, (run) => run.ms.median);
    const busiest = least(runs, (run) => -run.rate.median);
    function most([field]) {
      const run = least(runs, (each) => -(each[field] ?? 0));
      return run[field] ? at(run, number(run[field])) : span("soft", "unknown");
    }
    body.append(row([
      label(runs),
      at(quickest, `${number(quickest.ms.median)} ms`),
      at(busiest, `${number(busiest.rate.median)} items/s`),
      `${number(busiest.ms.p99)} ms`,
      ...yields.map(most),
    ]));
  }
  return node;
}

const swept = (runs) => runs.some((run) => run.workload !== runs[0].workload);

function batchCard(runs) {
  // A device's name may have stood for other hardware when some batch size last ran.
  const all = groups(runs, (run) => `${data.places.indexOf(run.place)} ${run.worker?.summary}`);
  const peak = (each) => Math.max(...each.map((run) => run.rate.median));
  const series = all.sort((a, b) => peak(b) - peak(a)).slice(0, MOST_ROWS);
  function label([{ place, worker }]) {
    const shared = all.filter(([run]) => run.place === place).length > 1;
    return marked(place, shared ? `${place.label} (${worker?.summary ?? "unknown hardware"})` : place.label);
  }
  const { model, batch, detail } = runs[0].workload;
  return card(
    model,
    `${detail} at batch ${batch}`,
    swept(runs) && el(
      "div",
      { className: "pair" },
      batchChart(series, (run) => run.ms, "ms per batch", 12),
      batchChart(series, (run) => run.rate, "items per second", 50),
    ),
    bestTable(series, label),
    notes(swept(runs) ? overflow(all, "slower lines") : [span("soft", "For curves, submit it with --batch 1,8,16.")]),
  );
}

function batchSizes(runs) {
  const families = groups(byWorkload(runs).flatMap(standing), (run) => run.workload.family);
  return cards(families.sort((a, b) => swept(b) - swept(a)), 3, batchCard, NO_RESULT);
}

function spreadCard(runs) {
  const sampled = runs.filter((run) => run.spread);
  const absent = runs.filter((run) => !run.spread).map((run) => run.id);
  return workloadCard(
    runs[0].workload,
    sampled.length > 0 && spreadChart(sampled.slice(0, MOST_ROWS)),
    notes([
      ...overflow(sampled, "slower results"),
      ...(absent.length ? [`This page does not hold the samples of run ${absent.join(", ")}.`] : []),
    ]),
  );
}

const spreads = (runs) => cards(byWorkload(runs).map(standing).filter((each) => each.length), 3, spreadCard, NO_RESULT);

function changeNote(run) {
  const { change } = run;
  return [
    marked(run.place, el("b", { className: change.slower ? "bad" : "good" }, change.size)),
    ` ${run.place.label}, from run ${run.id} on ${localTime(run.time)}. `,
    span("soft", change.what.length ? `What changed: ${change.what.join("; ")}.` : "Nothing that orch records changed."),
  ];
}

function historyCard(all) {
  const series = all.slice(0, MOST_ROWS);
  const changed = series.flat().filter((run) => run.change).sort((a, b) => a.index - b.index);
  const list = notes(overflow(all, "lines"));
  const more = paged(list, changed, 5, (run) => el("li", {}, changeNote(run)));
  return workloadCard(
    series[0][0].workload,
    historyChart(series, changed),
    el("div", { className: "legend" }, series.map(([run]) => marked(run.place))),
    list,
    more,
  );
}

function timeline(runs) {
  const repeated = (each) => groups(each.reverse(), (run) => run.place).filter((line) => line.length > 1);
  const changed = (series) => series.flat().some((run) => run.change);
  const workloads = byWorkload(runs.filter((run) => run.ms)).map(repeated).filter((series) => series.length);
  workloads.sort((a, b) => changed(b) - changed(a));
  return cards(workloads, 4, historyCard, "Nothing here has been measured twice yet.");
}
