// The header, the filters and the matrix.

const ROWS_AT_ONCE = 100;
const RANKS = Object.keys(OUTCOMES);

function load() {
  const report = { run: null, results: [] };
  for (const line of byId("data").textContent.split("\n")) {
    try {
      const entry = line && JSON.parse(line);
      if (entry.result) report.results.push(entry.result);
      report.run = entry.run ?? report.run;
    } catch {
      // A line that was cut off. The run before it says that the report is unfinished.
    }
  }
  return report;
}

const { run, results } = load();
const used = new Set(results.map((each) => each.target));
const targets = [...new Set([...run.targets.map((each) => each.name), ...used])].filter((name) => used.has(name));
const chosenOutcomes = new Set();
const resultOf = new WeakMap();
const body = byId("matrix").tBodies[0];
let [rows, columns, selected, drawnFor] = [[], [], null, 0];

const kindsOf = (result) => [kindOf(result), ...(result.incidents.length ? ["incident"] : []), ...newsOf(result)];
const rankOf = (result) =>
  Math.min(...kindsOf(result).map((kind) => RANKS.indexOf(kind))) - RANKS.length * newsOf(result).includes("is-new");

const sum = (a, b) => a + b;
function over(checks, pick, combine) {
  const values = checks.map(pick).filter((value) => value != null).map(number).filter((value) => !Number.isNaN(value));
  return values.length ? values.reduce((a, b) => combine(a, b)) : null;
}

/** The largest `of` comes first. `text` is for a figure that a cell does not show otherwise. */
const ORDERS = {
  "": { label: "Worst first", of: (result) => -rankOf(result) },
  name: { label: "By name", of: () => 0 },
  seconds: { label: "Longest test first", of: (result) => result.seconds, text: (value) => `${value} s` },
  cycles: { label: "Most cycles first", of: ({ checks }) => over(checks, ({ metrics }) => metrics.cycles ?? metrics.estimated_cycles, sum) },
  sram: { label: "Most SRAM first", of: ({ checks }) => over(checks, (each) => each.metrics.sram_bytes, Math.max), text: (value) => `${whole(value)} B SRAM` },
  flash: { label: "Most flash first", of: ({ checks }) => over(checks, (each) => each.metrics.flash_bytes, Math.max), text: (value) => `${whole(value)} B flash` },
  sqnr: { label: "Lowest SQNR first", of: ({ checks }) => over(checks, (each) => (each.sqnr_db == null ? null : -number(each.sqnr_db)), Math.max) },
};

function wordsOf(result) {
  result.words ??= [
    result.id,
    result.reason,
    ...result.warnings,
    ...(result.history?.findings ?? []).map((each) => each.text),
    ...[result, ...result.reruns].flatMap((each) => each.problems).flatMap((each) => [each.message, each.diagnosis?.layer?.node]),
    ...result.checks.flatMap((each) => [each.model, each.device]),
    ...result.incidents.flatMap((each) => [each.device, each.reason]),
  ].join("\n").toLowerCase();
  return result.words;
}

function showRun() {
  const failures = results.filter((each) => each.problems.some(({ kind }) => kind !== "known")).length;
  let status = badge("unfinished", "Unfinished");
  if (run.finished && failures) status = badge("mismatch", `Finished: ${whole(failures)} failed`);
  else if (run.finished && run.exit_status) status = badge("error", `Finished with exit status ${run.exit_status}`);
  else if (run.finished) status = badge("passed", "Finished: none failed");
  byId("status").append(status);
  document.title = `hilt report: ${status.lastChild.data}`;
  const seconds = (Date.parse(run.updated) - Date.parse(run.started)) / 1000;
  const length = seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
  const started = run.started.replace("T", " ").replace("+00:00", " UTC");
  byId("when").append([run.label, run.commit, started, length, counted(results.length, "result")].filter(Boolean).join(" · "));

  const notices = [...run.notes];
  if (!run.finished) {
    const how = run.exit_status === null ? "it was killed, could not start, or is still going" : `it stopped early, with exit status ${run.exit_status}`;
    const share = run.collected === null ? "" : ` ${whole(results.filter((each) => each.ended).length)} of ${counted(run.collected, "test")} ended.`;
    notices.unshift(`This run is unfinished: ${how}.${share}`);
  }
  fill(byId("notices"), {}, notices.map((text) => html("p", { class: "notice other" }, text)));

  const incidents = results.flatMap((result) => result.incidents.map((each) => [each.device, INCIDENTS[each.kind], result.id, each.reason]));
  const devicesThat = (what) => {
    const devices = new Set(incidents.filter((each) => each[1] === what).map(([device]) => device));
    return devices.size ? `; ${what}: ${[...devices].join(", ")}` : "";
  };
  const labTitle = `Faults of the lab: ${counted(incidents.length, "incident")}${devicesThat(INCIDENTS.quarantined)}${devicesThat(INCIDENTS.returned)}`;
  const targetRows = run.targets.map((each) => [each.name, each.engine, each.description, ranOn(each).join("; ") || "nothing ran"]);
  fill(byId("about"), {}, [
    folded("Targets and devices", () => table(["Target", "Engine", "What it is", "Ran on"], targetRows)),
    folded("Versions", () => table(["Software", "Version"], [
      ...Object.entries(run.versions),
      ...(run.hilt_code ? [["hilt's sources", run.hilt_code]] : []),
      ...Object.entries(run.firmware ?? {}).map(([device, build]) => [`firmware of ${device}`, build]),
    ])),
    incidents.length > 0 && folded(labTitle, () => table(["Device", "What", "Test", "Why"], incidents)),
  ]);
}

const ranOn = (target) => target.ran_on.map(({ engine, device }) => (device ? `${engine} on ${device}` : engine));

function showFilters() {
  const counts = new Map();
  for (const kind of results.flatMap(kindsOf)) counts.set(kind, (counts.get(kind) ?? 0) + 1);
  for (const group of GROUPS.filter((each) => each !== NEWS || run.history?.runs.length > 1)) {
    const kinds = RANKS.filter((kind) => OUTCOMES[kind].group === group && counts.has(kind));
    const chips = kinds.sort((a, b) => (b === "passed") - (a === "passed")).map((kind) => chip(kind, counts.get(kind)));
    const content = chips.length ? chips : html("span", { class: "quiet none" }, "none");
    byId("outcomes").append(html("fieldset", {}, html("legend", {}, group), content));
  }
  for (const name of targets) byId("target").add(new Option(name || "no target", name || "none"));
  for (const [key, order] of Object.entries(ORDERS)) byId("sort").add(new Option(order.label, key));
  for (const stage of new Set(results.flatMap(stagesOf).sort())) byId("stage").add(new Option(stage, stage));
  byId("text").addEventListener("input", onFilter);
  for (const id of ["target", "stage"]) byId(id).addEventListener("change", onFilter);
  byId("sort").addEventListener("change", () => {
    selected = null; // Whoever sorts wants the first.
    onFilter();
  });
  byId("clear").addEventListener("click", () => {
    setFilters({ sort: byId("sort").value });
    onFilter();
  });
}

const CONTROLS = ["text", "target", "stage", "sort"];
const filters = () => ({ ...Object.fromEntries(CONTROLS.map((id) => [id, byId(id).value])), kinds: [...chosenOutcomes].join() });

function setFilters(wanted) {
  for (const id of CONTROLS) {
    byId(id).value = wanted[id] ?? "";
    if (byId(id).selectedIndex < 0) byId(id).value = "";
  }
  chosenOutcomes.clear();
  for (const button of byId("outcomes").querySelectorAll("button")) {
    const isChosen = (wanted.kinds ?? "").split(",").includes(button.dataset.outcome);
    if (isChosen) chosenOutcomes.add(button.dataset.outcome);
    button.setAttribute("aria-pressed", isChosen);
  }
}

/** A result that the filters leave out does not stay open. */
function onFilter() {
  showMatrix();
  select(selected?.matches ? selected : firstShown());
  history.replaceState(null, "", addressFor(selected, filters()));
}

function firstShown() {
  const { of } = ORDERS[byId("sort").value];
  const shown = rows[0]?.results.filter((each) => each.matches) ?? [];
  return shown.find((each) => of(each) === rows[0].value) ?? shown[0];
}

function chip(kind, count) {
  const attributes = { type: "button", class: `badge ${OUTCOMES[kind].tone}`, "aria-pressed": false, "data-outcome": kind };
  const button = html("button", attributes, mark(kind), html("strong", {}, whole(count)), OUTCOMES[kind].label);
  button.addEventListener("click", () => {
    if (!chosenOutcomes.delete(kind)) chosenOutcomes.add(kind);
    button.setAttribute("aria-pressed", chosenOutcomes.has(kind));
    onFilter();
  });
  return button;
}

const allRows = (() => {
  const byTest = new Map();
  for (const result of results) {
    if (!byTest.has(result.test)) byTest.set(result.test, { test: result.test, results: [] });
    byTest.get(result.test).results.push(result);
  }
  const order = new Intl.Collator("en", { numeric: true }).compare;
  return [...byTest.values()].sort((a, b) => order(a.test, b.test));
})();

function showMatrix() {
  const words = byId("text").value.toLowerCase().split(/\s+/).filter(Boolean);
  const [target, stage] = [targets.find((name) => (name || "none") === byId("target").value), byId("stage").value];
  columns = target === undefined ? targets : [target];
  let count = 0;
  for (const result of results) {
    result.matches =
      columns.includes(result.target) &&
      (!chosenOutcomes.size || kindsOf(result).some((kind) => chosenOutcomes.has(kind))) &&
      (!stage || stagesOf(result).includes(stage)) &&
      words.every((word) => wordsOf(result).includes(word));
    count += result.matches;
  }
  rows = allRows.filter((row) => row.results.some((each) => each.matches));
  const { of } = ORDERS[byId("sort").value];
  for (const row of rows) row.value = over(row.results.filter((each) => each.matches), of, Math.max);
  rows.sort((a, b) => (a.value === null) - (b.value === null) || (b.value > a.value) - (b.value < a.value));
  byId("count").textContent = `${whole(count)} of ${counted(results.length, "result")}`;
  byId("matrix").tHead.replaceChildren(html("tr", {}, html("th", { scope: "col" }, "Test"), columns.map(columnHead)));
  body.replaceChildren();
  byId("scroller").scrollTop = 0;
  showMoreRows();
}

function columnHead(name) {
  const target = run.targets.find((each) => each.name === name);
  const engines = target && [...new Set(target.ran_on.map((each) => each.engine))].join(", ");
  const engine = target && (engines || "nothing ran");
  const devices = [...new Set(target?.ran_on.map((each) => each.device))].filter((each) => each && each !== name);
  const lines = [engine !== name && engine, devices.join(", ")].filter(Boolean);
  const attributes = { scope: "col", title: target?.description ?? "" };
  return html("th", attributes, name || "no target", lines.map((text) => html("small", {}, text)));
}

function showMoreRows() {
  for (const row of rows.slice(body.rows.length, body.rows.length + ROWS_AT_ONCE)) {
    const split = row.test.indexOf("::") + 2;
    const [file, test] = split > 1 ? [row.test.slice(0, split), row.test.slice(split)] : ["", row.test];
    const name = [html("small", {}, file), test.split(/(?=\[)/).map((part) => [part, html("wbr")])];
    const cells = columns.map((target) => html("td", {}, row.results.filter((each) => each.target === target).map(cell)));
    body.append(html("tr", {}, html("th", { scope: "row" }, name), cells));
  }
  byId("more").hidden = body.rows.length === rows.length;
}

/** The worst steps and SQNR of a test's checks, and their cycles in all. Estimates are summed apart. */
function figures({ checks, reruns }) {
  const all = (pick) => checks.map(pick).filter((value) => value != null).map(number);
  const [steps, ratios] = [all((each) => each.max_steps), all((each) => each.sqnr_db)];
  const measured = all((each) => each.metrics.cycles);
  const estimated = all((each) => (each.metrics.cycles == null ? each.metrics.estimated_cycles : null));
  const total = (values) => compact(values.reduce(sum));
  return [
    checks.length > 1 && counted(checks.length, checks.every((each) => each.outcome === "ran") ? "run" : "check"),
    ...checks.filter((each) => each.score).slice(0, 2).map(({ score }) => `${score.metric} ${scoreText(score.metric, score.device)}`),
    steps.length && counted(steps.reduce((a, b) => Math.max(a, b)), "step"),
    ratios.length && decibels(ratios.reduce((a, b) => Math.min(a, b))),
    measured.length && `${total(measured)} cycles`,
    estimated.length && `${total(estimated)} cycles (est.)`,
    checks.some((each) => each.host_nodes.length) && "partly on host",
    checks.some((each) => each.calibrated_on_inputs) && "calibrated on its inputs",
    reruns.length && counted(reruns.length + 1, "attempt"),
  ].filter(Boolean);
}

function cell(result) {
  const { tone, label } = OUTCOMES[kindOf(result)];
  const order = ORDERS[byId("sort").value];
  const sortedBy = order.text && order.of(result) !== null ? [order.text(order.of(result))] : [];
  const attributes = { type: "button", tabindex: -1, class: `cell ${tone}${result.matches ? "" : " unmatched"}` };
  const [stage] = stagesOf(result);
  const button = html(
    "button",
    { ...attributes, "data-outcome": result.outcome, "aria-current": result === selected },
    html("span", { class: "verdict" }, mark(result.outcome), label),
    stage && html("span", { class: "stage" }, stage),
    newsOf(result).map((kind) => html("span", { class: `news ${OUTCOMES[kind].tone}` }, OUTCOMES[kind].label)),
    html("small", {}, [...sortedBy, ...figures(result)].map((text) => html("span", {}, text))),
    result.incidents.length > 0 && html("small", { class: "incident" }, `↻ ${counted(result.incidents.length, "lab incident")}`),
  );
  resultOf.set(button, result);
  return button;
}

/** `absence` says why there is none. */
function select(result, absence = results.length ? "No result passes the filters." : "There are no results.") {
  selected = result;
  const buttons = [...body.querySelectorAll("button")];
  const own = buttons.find((button) => resultOf.get(button) === result);
  for (const button of buttons) {
    button.setAttribute("aria-current", button === own);
    button.setAttribute("tabindex", button === (own ?? buttons[0]) ? 0 : -1);
  }
  byId("detail").replaceChildren();
  fill(byId("detail"), {}, result ? detail(result, run) : [html("p", { class: "notice other" }, absence)]).scrollTop = 0;
  drawnFor = wideWidth();
  return own;
}

/** On a narrow screen the result lies below the matrix. */
function showDetail() {
  const { top } = byId("detail").getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) byId("detail").scrollIntoView({ block: "start" });
}

/** The matrix is one stop for Tab, and the arrow keys move within it. */
function focusCell(button) {
  body.querySelector("[tabindex='0']")?.setAttribute("tabindex", -1);
  button.setAttribute("tabindex", 0);
  button.focus();
}

function neighbour(button, key) {
  const step = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[key];
  const row = button.closest("tr");
  if (key === "ArrowLeft" || key === "ArrowRight") {
    const buttons = [...row.querySelectorAll("button")];
    return buttons[buttons.indexOf(button) + step];
  }
  if (row === body.lastChild) showMoreRows();
  const next = body.rows[row.sectionRowIndex + step];
  return next?.cells[button.parentNode.cellIndex].firstChild ?? next?.querySelector("button");
}

body.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  focusCell(button);
  const [result, before] = [resultOf.get(button), selected];
  select(result);
  history[result === before ? "replaceState" : "pushState"](null, "", addressFor(result, filters()));
  showDetail();
});
body.addEventListener("keydown", (event) => {
  if (!event.key.startsWith("Arrow") || event.altKey) return;
  event.preventDefault();
  const next = neighbour(event.target, event.key);
  if (next) focusCell(next);
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === byId("text")) return;
  event.preventDefault();
  byId("text").focus();
});
byId("more").addEventListener("click", showMoreRows);
addEventListener("resize", () => selected && wideWidth() !== drawnFor && select(selected));
new IntersectionObserver((seen) => seen.at(-1).isIntersecting && showMoreRows(), { root: byId("scroller"), rootMargin: "400px" }).observe(byId("more"));

function followAddress() {
  const { id, result, filters: wanted } = readAddress(results);
  setFilters(wanted);
  showMatrix();
  if (!id) return select(firstShown());
  const place = rows.findIndex((row) => row.results.includes(result));
  while (body.rows.length <= place) showMoreRows();
  const button = select(result, `This report has no result ${id}. The test may have been renamed, removed or left out.`);
  button?.scrollIntoView({ block: "nearest" });
  showDetail();
}

history.scrollRestoration = "manual";
addEventListener("popstate", followAddress);
showRun();
showFilters();
followAddress();
