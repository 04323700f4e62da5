// A result's figures over the runs of its history.

const TRENDS = [
  { key: "sqnr_db", title: "SQNR over the runs, in dB", text: decibels, tick: (value) => value.toFixed(1) },
  { key: "cycles", title: "Cycles over the runs", text: (value) => `${whole(value)} cycles`, tick: compact },
  { key: "estimated_cycles", title: "Estimated cycles over the runs", text: (value) => `${whole(value)} cycles`, tick: compact },
  { key: "sram_bytes", title: "SRAM over the runs, in bytes", text: (value) => `${whole(value)} bytes`, tick: compact },
];

/** A series has a place and a value for each run in which the value changed. */
function expanded(series, count) {
  const values = Array(count).fill(null);
  for (let index = 0; index < series.length; index += 2) values.fill(number(series[index + 1]), series[index]);
  return values;
}

function trendPlot({ series, red }, runs, { key, title, text, tick }) {
  if (!series[key]) return null;
  const [left, right, top, bottom] = [46, 292, 10, 78];
  const values = expanded(series[key], runs.length);
  const finite = values.filter(Number.isFinite);
  if (!finite.length) return null;
  const [low, high] = [Math.min(...finite), Math.max(...finite)];
  // A figure that only jitters must not look like one that jumps.
  const margin = Math.max(0, (key === "sqnr_db" ? 2 : 0.1 * high || 1) - (high - low)) / 2;
  const step = (right - left) / runs.length;
  const x = (index) => left + (index + 0.5) * step;
  const y = (value) => Math.min(bottom, Math.max(top, bottom - ((bottom - top) * (value - low + margin)) / (high - low + 2 * margin)));
  const points = values.flatMap((value, index) => (value == null ? [] : [[index, value]]));
  const shapes = [
    red.map((index) => svg("rect", { x: x(index) - step / 2, y: top - 4, width: step, height: bottom - top + 8, class: "blamed" }, tip(`${runs[index]}: failed`))),
    [low - margin, high + margin].map((value) => [rule(left, y(value), right, y(value), "grid"), label(left - 5, y(value) + 4, tick(value), "end")]),
    svg("polyline", { points: points.map(([index, value]) => `${x(index)},${y(value)}`).join(" "), class: "lowered" }),
    points.map(([index, value]) => svg("circle", { cx: x(index), cy: y(value), r: Math.min(3, step / 2), class: "lowered" }, tip(`${runs[index]}: ${text(value)}`))),
    label(left, bottom + 18, clip(runs[0], 30), "start"),
    label(right, bottom + 18, "this run", "end"),
  ];
  return figure("trend", title, 300, 102, shapes, red.length ? "Shaded runs failed." : "");
}

function historyView(history, runs) {
  const plots = runs.length > 1 ? TRENDS.map((trend) => trendPlot(history, runs, trend)).filter(Boolean) : [];
  return plots.length > 0 && [html("h3", {}, `The last ${counted(runs.length, "run")}`), html("div", { class: "plots" }, plots)];
}
