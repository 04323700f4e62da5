// The header, the filters and the matrix.

const ROWS_AT_ONCE = 100;
const GROUPS = ["Model faults", "Lab faults", "Other failures", "Passed", "Expected"];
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
let [rows, columns, selected] = [[], [], null];

const kindsOf = (result) => (result.incidents.length ? [result.outcome, "incident"] : [result.outcome]);
const stagesOf = (result) => result.problems.flatMap((each) => each.diagnosis?.stage ?? []);
const rankOf = (result) => Math.min(...kindsOf(result).map((kind) => RANKS.indexOf(kind)));

function wordsOf(result) {
  result.words ??= [
    result.id,
    result.reason,
    ...result.warnings,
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
  byId("when").append(`${run.started.replace("T", " ").replace("+00:00", " UTC")} · ${length} · ${counted(results.length, "result")}`);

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
    folded("Versions", () => table(["Software", "Version"], Object.entries(run.versions))),
    incidents.length > 0 && folded(labTitle, () => table(["Device", "What", "Test", "Why"], incidents)),
  ]);
}

const ranOn = (target) => target.ran_on.map(({ engine, device }) => (device ? `${engine} on ${device}` : engine));

function showFilters() {
  const counts = new Map();
  for (const kind of results.flatMap(kindsOf)) counts.set(kind, (counts.get(kind) ?? 0) + 1);
  for (const group of GROUPS) {
    const kinds = RANKS.filter((kind) => OUTCOMES[kind].group === group && counts.has(kind));
    const chips = kinds.sort((a, b) => (b === "passed") - (a === "passed")).map((kind) => chip(kind, counts.get(kind)));
    const content = chips.length ? chips : html("span", { class: "quiet none" }, "none");
    byId("outcomes").append(html("fieldset", {}, html("legend", {}, group), content));
  }
  targets.forEach((name, index) => byId("target").add(new Option(name || "no target", index)));
  for (const stage of new Set(results.flatMap(stagesOf).sort())) byId("stage").add(new Option(stage, stage));
  byId("text").addEventListener("input", showMatrix);
  for (const id of ["target", "stage"]) byId(id).addEventListener("change", showMatrix);
  byId("clear").addEventListener("click", () => {
    chosenOutcomes.clear();
    for (const button of byId("outcomes").querySelectorAll("button")) button.setAttribute("aria-pressed", false);
    [byId("text").value, byId("target").value, byId("stage").value] = ["", "all", ""];
    showMatrix();
  });
}

function chip(kind, count) {
  const attributes = { type: "button", class: `badge ${OUTCOMES[kind].tone}`, "aria-pressed": false, "data-outcome": kind };
  const button = html("button", attributes, mark(kind), html("strong", {}, whole(count)), OUTCOMES[kind].label);
  button.addEventListener("click", () => {
    if (!chosenOutcomes.delete(kind)) chosenOutcomes.add(kind);
    button.setAttribute("aria-pressed", chosenOutcomes.has(kind));
    showMatrix();
  });
  return button;
}

const allRows = (() => {
  const byTest = new Map();
  for (const result of results) {
    if (!byTest.has(result.test)) byTest.set(result.test, { test: result.test, rank: RANKS.length, results: [] });
    const row = byTest.get(result.test);
    row.results.push(result);
    row.rank = Math.min(row.rank, rankOf(result));
  }
  const order = new Intl.Collator("en", { numeric: true }).compare;
  return [...byTest.values()].sort((a, b) => a.rank - b.rank || order(a.test, b.test));
})();

function showMatrix() {
  const words = byId("text").value.toLowerCase().split(/\s+/).filter(Boolean);
  const [target, stage] = [targets[byId("target").value], byId("stage").value];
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
  byId("count").textContent = `${whole(count)} of ${counted(results.length, "result")}`;
  byId("matrix").tHead.replaceChildren(html("tr", {}, html("th", { scope: "col" }, "Test"), columns.map(columnHead)));
  body.replaceChildren();
  byId("scroller").scrollTop = 0;
  showMoreRows();
  body.querySelector("button")?.setAttribute("tabindex", 0);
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
  const sum = (values) => compact(values.reduce((a, b) => a + b));
  return [
    checks.length > 1 && counted(checks.length, checks.every((each) => each.outcome === "ran") ? "run" : "check"),
    ...checks.filter((each) => each.score).slice(0, 2).map(({ score }) => `${score.metric} ${scoreText(score.metric, score.device)}`),
    steps.length && counted(steps.reduce((a, b) => Math.max(a, b)), "step"),
    ratios.length && decibels(ratios.reduce((a, b) => Math.min(a, b))),
    measured.length && `${sum(measured)} cycles`,
    estimated.length && `${sum(estimated)} cycles (est.)`,
    checks.some((each) => each.host_nodes.length) && "partly on host",
    checks.some((each) => each.calibrated_on_inputs) && "calibrated on its inputs",
    reruns.length && counted(reruns.length + 1, "attempt"),
  ].filter(Boolean);
}

function cell(result) {
  const { tone, label } = OUTCOMES[result.outcome];
  const attributes = { type: "button", tabindex: -1, class: `cell ${tone}${result.matches ? "" : " unmatched"}` };
  const [stage] = stagesOf(result);
  const button = html(
    "button",
    { ...attributes, "data-outcome": result.outcome, "aria-current": result === selected },
    html("span", { class: "verdict" }, mark(result.outcome), label),
    stage && html("span", { class: "stage" }, stage),
    html("small", {}, figures(result).map((text) => html("span", {}, text))),
    result.incidents.length > 0 && html("small", { class: "incident" }, `↻ ${counted(result.incidents.length, "lab incident")}`),
  );
  resultOf.set(button, result);
  return button;
}

function select(result) {
  selected = result;
  for (const button of body.querySelectorAll("button")) button.setAttribute("aria-current", resultOf.get(button) === result);
  byId("detail").replaceChildren();
  fill(byId("detail"), {}, result ? detail(result) : [html("p", { class: "quiet" }, "There are no results.")]).scrollTop = 0;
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
  select(resultOf.get(button));
  history.replaceState(null, "", `#${encodeURIComponent(selected.id)}`);
  byId("detail").scrollIntoView({ block: "nearest" });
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
new IntersectionObserver((seen) => seen.at(-1).isIntersecting && showMoreRows(), { root: byId("scroller"), rootMargin: "400px" }).observe(byId("more"));

function selectFromAddress() {
  const linked = location.hash && results.find((each) => `#${encodeURIComponent(each.id)}` === location.hash);
  select(linked || allRows[0]?.results.find((each) => rankOf(each) === allRows[0].rank));
}

addEventListener("hashchange", selectFromAddress);
showRun();
showFilters();
showMatrix();
selectFromAddress();
