// Which device is fastest: the table of models by devices, and a card for each workload.
// Each section takes the chosen runs, newest first, and returns its elements.

const NO_RESULT = "No back-to-back run with a result matches the filters.";
const MOST_ROWS = 16; // in one chart
const pairOf = (a, b) => b.against?.[a.index];
const ratioText = (a, b) => (a === b ? "" : pairOf(a, b)?.ratio ?? `${(b.ms.median / a.ms.median).toFixed(2)}× (no interval)`);
const workloadCard = ({ model, batch, detail }, ...children) => card(`${model}, batch ${batch}`, detail, ...children);
const overflow = (items, what) =>
  items.length > MOST_ROWS ? [`${items.length - MOST_ROWS} ${what} are not drawn; filter by device.`] : [];
const newestBy = (runs, by) => groups(runs, by).map(([run]) => run);
const ended = (runs) => runs.filter((run) => run.ms || run.load || (run.problem && run.status !== "cancelled"));

// The newest ranked run of each place, fastest first.
const standing = (runs) =>
  newestBy(runs.filter((run) => run.ms), (run) => run.place).sort((a, b) => a.ms.median - b.ms.median || a.index - b.index);

// For one workload, the failures that are their place's last word.
const failures = (runs) => newestBy(ended(runs), (run) => run.place).filter((run) => run.problem);

const byWorkload = (runs) => groups(runs, (run) => run.workload).sort(([a], [b]) => a.workload.order - b.workload.order);

// The runs of each back-to-back workload, or with `loaded` of each one under load.
// They are apart for those whose model has since run with another graph in all their places.
function byAge(runs, loaded = false) {
  const last = new Set(newestBy(ended(runs), (run) => `${run.lineage}\n${run.place.label}`));
  const workloads = byWorkload(ended(runs).filter((run) => Boolean(run.workload.traffic) === loaded));
  const current = (each) => each.some((run) => last.has(run));
  return { current: workloads.filter(current), retired: workloads.filter((each) => !current(each)) };
}

// The devices whose name has stood for more than one kind of hardware.
const AMBIGUOUS = new Set(
  groups(data.runs.filter((run) => run.worker), (run) => run.place.device)
    .filter((runs) => runs.some((run) => run.worker.summary !== runs[0].worker.summary))
    .map(([run]) => run.place.device),
);

function deviceKey(runs) {
  const ranked = [...byWorkload(runs).flatMap(standing), ...runs.filter((run) => run.load)].filter((run) => run.worker);
  const kinds = groups(ranked, (run) => `${run.place.device}\n${run.worker.summary}`);
  kinds.sort(([a], [b]) => naturally(a.place.device, b.place.device));
  const entry = ([{ place, worker }]) => marked(place, [el("b", {}, place.device), span("soft", ` ${worker.summary}`)], "■");
  return el("div", { id: "devices" }, kinds.slice(0, MOST_ROWS).map(entry));
}

// The fastest run, and those that are not surely slower than it.
const leaders = (ranked) => ranked.filter((run) => pairOf(ranked[0], run)?.verdict !== "slower");

function answer(ranked) {
  if (!ranked.length) return ["No run has a result."];
  const [best, ...close] = leaders(ranked);
  const bold = (text) => el("b", {}, text);
  const name = bold(best.place.label);
  if (ranked.length === 1) return ["Only ", name, " has a result."];
  if (!close.length) return [name, " is fastest."];
  if (close.some((run) => !pairOf(best, run))) return [name, " has the lowest median."];
  const elsewhere = (run) => run.place.device !== best.place.device;
  const rival = close.find(elsewhere) ?? close[0];
  const tie = (a, b) => (pairOf(best, rival).verdict === "same" ? [a, " and ", b, " are within 5%."] : ["Inconclusive between ", a, " and ", b, "."]);
  if (elsewhere(rival) || !ranked.some(elsewhere)) return tie(name, bold(rival.place.label));
  return [bold(best.place.device), " is the fastest device. ", tie(best.place.way, rival.place.way)];
}

const failure = (run, what) => span("bad", `${what}: ${run.problem[0]} in `, runLink(run), ` on ${day(run)}.`);

function warningNotes(shown) {
  function warned(code) {
    const runs = shown.filter((run) => run.warnings.some(([own]) => own === code));
    const named = runs.map((run, i) => [i ? ", " : "", runLink(run)]);
    return [span("warn", code), span("soft", " in ", runs.length > 1 && runs.length === shown.length ? "every run" : named)];
  }
  return distinct(shown.flatMap((run) => run.warnings.map(([code]) => code))).map(warned);
}

const allowanceNotes = (shown) => shown.filter((run) => run.allowed).map((run) => span("soft", `${run.place.label}: ${run.allowed}.`));
const cautionNotes = (pairs) => distinct(pairs.flatMap((pair) => pair?.cautions ?? [])).map((index) => span("warn", data.cautions[index]));
const failureNotes = (runs) => failures(runs).slice(0, MOST_ROWS).map((run) => failure(run, `The newest on ${run.place.label}`));

function comparisonCard(runs, retired) {
  const all = standing(runs);
  const shown = all.slice(0, MOST_ROWS);
  const dates = distinct(shown.map(day));
  const hardware = (run) => span("soft", `${run.place.label} ran on ${run.worker?.summary ?? "unknown hardware"}.`);
  return workloadCard(
    runs[0].workload,
    el(
      "div",
      { className: "answer" },
      el("p", {}, answer(all), shown.length > 0 && [" ", span("soft whole", `Measured on ${day(shown[0])}.`)]),
      notes([...(retired ? [span("warn", "The model has had another graph since.")] : []), ...failureNotes(runs)]),
    ),
    bars(shown, (run) => run.ms, "ms", (run) => [dates.length > 1 ? `${day(run)} ` : "", ratioText(shown[0], run)]),
    notes([
      ...overflow(all, "slower results"),
      ...cautionNotes(shown.map((run) => pairOf(shown[0], run))),
      ...allowanceNotes(shown),
      ...warningNotes(shown),
      ...shown.filter((run) => AMBIGUOUS.has(run.place.device)).map(hardware),
    ]),
  );
}

function comparison(runs) {
  const { current, retired } = byAge(runs);
  const contested = (each) => standing(each).length > 1;
  current.sort((a, b) => contested(b) - contested(a));
  return cards([...current, ...retired], 6, (each) => comparisonCard(each, retired.includes(each)), NO_RESULT);
}

// A device's best run of the row's workload, and its failures at any batch size.
function overviewCell(device, ranked, failed) {
  const [best] = ranked;
  const run = ranked.find((each) => each.place.device === device);
  const own = failed.filter((each) => each.place.device === device);
  const line = (className, ...children) => el("small", { className }, ...children);
  const trouble = own.slice(0, 2).map((each) => line("", failure(each, `${each.place.way}, batch ${each.workload.batch}`)));
  if (own.length > 2) trouble.push(line("bad", `And ${own.length - 2} more.`));
  if (!run) return own.length ? trouble : "";
  const rivals = distinct(leaders(ranked).map((each) => each.place.device));
  const leads = rivals.includes(device) && ranked.some((each) => each.place.device !== device);
  const dated = own.length > 0 || data.runs[0].time - run.time > 864e5;
  const cautioned = pairOf(best, run)?.cautions.length > 0;
  return el(
    "div",
    { className: leads && rivals.length === 1 ? "cell best" : "cell" },
    runLink(run, el("b", {}, `${number(run.ms.median)} ms`)),
    line("ratio", ratioText(best, run), run === best && leads && (rivals.length === 1 ? "fastest" : "lowest median"), run !== best && leads && pairOf(best, run) && `, ${pairOf(best, run).verdict}`),
    run.tokens && line("", `${number(run.tokens.tokens_per_s)} tokens/s`),
    line("soft", run.place.way, dated && `, ${day(run)}`),
    (cautioned || run.warnings.length > 0) && line("warn", [...(cautioned ? ["not like for like"] : []), ...distinct(run.warnings.map(([code]) => code))].join(", ")),
    trouble,
  );
}

function overview(runs) {
  const families = groups(byAge(runs).current, ([run]) => run.workload.family);
  if (!families.length) return cards([], 0, null, NO_RESULT);
  const devices = distinct(families.flat(2).map((run) => run.place.device)).sort(naturally);
  const { node, body, row } = table(["model", ...devices.map((device) => ` ${device}`)]);
  node.firstChild.style.setProperty("--columns", devices.length + 1);
  function build(family) {
    const chosen = least(family, (each) => -distinct(standing(each).map((run) => run.place.device)).length);
    const [{ model, batch, detail }, ranked, failed] = [chosen[0].workload, standing(chosen), family.flatMap(failures)];
    const name = [el("b", {}, model), el("small", { className: "soft" }, `batch ${batch}, ${detail}`)];
    return row([name, ...devices.map((device) => overviewCell(device, ranked, failed))]);
  }
  return [el("div", { className: "card" }, node, paged(body, families, 30, build))];
}
