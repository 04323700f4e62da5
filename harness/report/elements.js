// The words and elements that the rest share. Text enters the page only as text nodes.

// Worst first, which is also the order of the rows.
const OUTCOMES = {
  mismatch: { mark: "✕", label: "Mismatch", group: "Model faults", tone: "bad" },
  regression: { mark: "▼", label: "Regression", group: "Model faults", tone: "bad" },
  lab: { mark: "◆", label: "Device error", group: "Lab faults", tone: "lab" },
  crashed: { mark: "‼", label: "Worker crashed", group: "Other failures", tone: "other" },
  error: { mark: "!", label: "Set-up or tool error", group: "Other failures", tone: "other" },
  failed: { mark: "F", label: "Test failed", group: "Other failures", tone: "other" },
  unsupported: { mark: "⊘", label: "Unsupported", group: "Other failures", tone: "other" },
  unfinished: { mark: "…", label: "Unfinished", group: "Other failures", tone: "other" },
  // No result has this outcome: it filters for those with incidents, whatever their outcome.
  incident: { mark: "↻", label: "Lab incident", group: "Lab faults", tone: "lab" },
  flaky: { mark: "≈", label: "Failed, then passed", group: "Passed", tone: "warn" },
  weak: { mark: "△", label: "Weak check", group: "Passed", tone: "warn" },
  uncompared: { mark: "○", label: "Nothing compared", group: "Passed", tone: "warn" },
  known: { mark: "K", label: "Known failure", group: "Expected", tone: "idle" },
  passed: { mark: "✓", label: "Passed", group: "Passed", tone: "good" },
  skipped: { mark: "–", label: "Skipped", group: "Expected", tone: "idle" },
};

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

function table(headings, rows) {
  const head = html("tr", {}, headings.map((text) => html("th", { scope: "col" }, text)));
  const body = rows.map((row) => html("tr", {}, row.map((cell) => html("td", {}, cell))));
  return html("div", { class: "wide" }, html("table", { class: "plain" }, html("thead", {}, head), html("tbody", {}, body)));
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
