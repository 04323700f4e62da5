// The words and elements that the rest share. Text enters the page only as text nodes.

const [NEWS, MODEL, TOOLS, LAB, SUITE] = [
  "Since earlier runs", "For the model's owner", "For the toolchain's owner", "For the lab", "For the suite's owner",
];
const GROUPS = [NEWS, MODEL, TOOLS, LAB, SUITE, "Passed", "Expected"];

// Worst first, which is also the order of the rows. A mismatch has a kind for each party that it can blame.
const OUTCOMES = {
  mismatch: { mark: "✕", label: "Mismatch", group: MODEL, tone: "bad" },
  lowering: { mark: "✕", label: "Wrong lowering", group: TOOLS, tone: "bad" },
  compiler: { mark: "✕", label: "Wrong compiler", group: TOOLS, tone: "bad" },
  undecided: { mark: "✕", label: "Wrong compiler or device", group: TOOLS, tone: "bad" },
  device: { mark: "✕", label: "Wrong device", group: LAB, tone: "bad" },
  regression: { mark: "▼", label: "Regression", group: MODEL, tone: "bad" },
  lab: { mark: "◆", label: "Device error", group: LAB, tone: "lab" },
  crashed: { mark: "‼", label: "Worker crashed", group: SUITE, tone: "other" },
  error: { mark: "!", label: "Set-up or tool error", group: SUITE, tone: "other" },
  failed: { mark: "F", label: "Test failed", group: SUITE, tone: "other" },
  unsupported: { mark: "⊘", label: "Unsupported", group: MODEL, tone: "other" },
  unfinished: { mark: "…", label: "Unfinished", group: SUITE, tone: "other" },
  // No result has this outcome or the five of the history: they filter, whatever a result's outcome.
  incident: { mark: "↻", label: "Lab incident", group: LAB, tone: "lab" },
  "is-new": { mark: "★", label: "Newly failing", group: NEWS, tone: "bad" },
  "is-red": { mark: "=", label: "Still failing", group: NEWS, tone: "other" },
  "is-flaky": { mark: "≈", label: "Flaky", group: NEWS, tone: "lab" },
  "is-fixed": { mark: "✓", label: "Fixed", group: NEWS, tone: "good" },
  "is-moved": { mark: "↕", label: "Figures moved", group: NEWS, tone: "warn" },
  flaky: { mark: "≈", label: "Failed, then passed", group: "Passed", tone: "warn" },
  weak: { mark: "△", label: "Weak check", group: "Passed", tone: "warn" },
  uncompared: { mark: "○", label: "Nothing compared", group: "Passed", tone: "warn" },
  known: { mark: "K", label: "Known failure", group: "Expected", tone: "idle" },
  passed: { mark: "✓", label: "Passed", group: "Passed", tone: "good" },
  skipped: { mark: "–", label: "Skipped", group: "Expected", tone: "idle" },
};
const BLAMED = {
  import: "lowering", pass: "lowering", emission: "lowering", lowering: "lowering",
  compiler: "compiler", "compiler-or-device": "undecided", device: "device",
};

const stagesOf = (result) => result.problems.flatMap((each) => each.diagnosis?.stage ?? []);
const kindOf = (result) => (result.outcome === "mismatch" && BLAMED[stagesOf(result)[0]]) || result.outcome;
const newsOf = (result) => (result.history?.findings ?? []).map((each) => `is-${each.kind}`);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);
const mark = (outcome) => html("span", { class: "mark", "aria-hidden": true }, OUTCOMES[outcome].mark);
const badge = (outcome, label = OUTCOMES[outcome].label) =>
  html("span", { class: `badge ${OUTCOMES[outcome].tone}` }, mark(outcome), label);

/** Where there is no room for its columns, each row becomes a list, headed by them. */
function table(headings, rows) {
  const head = html("tr", {}, headings.map((text) => html("th", { scope: "col" }, text)));
  const body = rows.map((row) => html("tr", {}, row.map((cell, index) => html("td", { "data-heading": headings[index] }, html("div", {}, cell)))));
  return html("div", { class: "wide" }, html("table", { class: headings.length > 2 ? "plain many" : "plain" }, html("thead", {}, head), html("tbody", {}, body)));
}

/** Its content is made when it is first opened. */
function folded(title, content) {
  const details = html("details", {}, html("summary", {}, title));
  details.addEventListener("toggle", () => fill(details, {}, [content()]), { once: true });
  return details;
}

/** JSON has no infinities, so the report spells them. */
const number = (value) => (typeof value === "string" ? Number(value.replace("inf", "Infinity")) : value);
const whole = new Intl.NumberFormat("en").format;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const brief = (value) => String(Number(value.toPrecision(3))).replace("Infinity", "∞");
const decibels = (value) => (value == null ? "" : `${number(value).toFixed(1).replace("Infinity", "∞")} dB`);
const scoreText = (metric, value) =>
  value == null ? "" : /^(top\d|agreement)$/.test(metric) ? `${Number((100 * value).toFixed(2))}%` : String(Number(value.toPrecision(5)));
const layerName = ({ node, op, fused }) => `${node} (${op})${fused.length ? ` with ${fused.join(", ")}` : ""}`;
