// The three plots of a diagnosis, and the two of a program's layers.

const label = (x, y, text, anchor = "middle", kind = "") => svg("text", { x, y, "text-anchor": anchor, class: kind }, text);
const rule = (x1, y1, x2, y2, kind) => svg("line", { x1, y1, x2, y2, class: kind });
const tip = (text) => svg("title", {}, text);

/** A wide plot is drawn at the size at which it is shown, so that its labels keep theirs. */
const wideWidth = () => Math.max(260, Math.min(860, byId("detail").clientWidth - 32));

function figure(kind, title, width, height, shapes, caption) {
  const picture = svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title }, shapes);
  return html("figure", { class: kind }, html("h4", {}, title), picture, html("figcaption", {}, caption));
}

function histogram({ edges, counts, unit, output, against }) {
  const [left, right, top, bottom] = [42, 292, 10, 128];
  const most = Math.max(1, ...counts);
  const width = (right - left) / counts.length;
  // Logarithmic, or a few wrong values would vanish beside the many right ones.
  const y = (count) => bottom - ((bottom - top) * Math.log1p(count)) / Math.log1p(most);
  const [inset, bounds] = [unit === "steps" ? 0.5 : 0, edges.map(number)];
  const bars = counts.map((count, index) => {
    const [from, to] = [bounds[index] + inset, bounds[index + 1] - inset];
    const range = from === to ? brief(from) : `${brief(from)} to ${brief(to)}`;
    const box = { x: left + index * width + 0.5, y: y(count), width: width - 1, height: bottom - y(count) };
    return svg("rect", { ...box, class: from <= 0 && to >= 0 ? "bar zero" : "bar" }, tip(`${range}: ${counted(count, "value")}`));
  });
  const ticks = [];
  const decades = [1, 10, 100, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8].filter((count) => y(count) - y(most) > 12);
  for (const count of [...decades, most]) {
    ticks.push(rule(left, y(count), right, y(count), "grid"), label(left - 5, y(count) + 4, compact(count), "end"));
  }
  const axis = [
    rule(left, bottom, right, bottom, "axis"),
    label(left, bottom + 15, brief(bounds[0] + inset), "start"),
    label((left + right) / 2, bottom + 15, "0"),
    label(right, bottom + 15, brief(bounds.at(-1) - inset), "end"),
  ];
  const caption = `'${output}': device minus ${against}${unit === "steps" ? ", in steps" : ""}. Counts are on a log scale.`;
  return figure("histogram", "Error histogram", 300, 150, [ticks, bars, axis], caption);
}

function errorMap({ cells, rows, columns, unit }) {
  const [left, right, top, bottom] = [4, 250, 10, 128];
  const values = cells.map((row) => row.map(number));
  const largest = Math.max(0, ...values.flat().filter(Number.isFinite));
  const [width, height] = [(right - left) / values[0].length, (bottom - top) / values.length];
  const shade = (value) => (value ? 0.2 + (0.8 * value) / largest : 0);
  const blocks = values.map((row, down) =>
    row.map((value, across) => {
      const [x, y] = [left + across * width, top + down * height];
      const where = tip(`block [${down}, ${across}]: ${Number.isFinite(value) ? brief(value) : "not finite"}`);
      if (Number.isFinite(value)) return svg("rect", { x, y, width, height, class: "block", "fill-opacity": shade(value) }, where);
      return svg("path", { d: `M${x} ${y}l${width} ${height}m0 ${-height}l${-width} ${height}`, class: "void" }, where);
    }),
  );
  const steps = [1, 0.8, 0.6, 0.4, 0.2, 0];
  const scale = steps.map((opacity, index) =>
    svg("rect", { x: 260, y: top + 16 + index * 14, width: 12, height: 14, class: "block key", "fill-opacity": opacity }),
  );
  const shapes = [
    svg("rect", { x: left, y: top, width: right - left, height: bottom - top, class: "ground" }),
    blocks,
    scale,
    label(256, top + 10, brief(largest), "start"),
    label(263, bottom - 4, "0", "start"),
    label(left, bottom + 15, [rows && `↓ ${rows}`, columns && `→ ${columns}`].filter(Boolean).join(",  "), "start"),
  ];
  const crosses = values.flat().every(Number.isFinite) ? "" : " A cross is a NaN or an infinity.";
  const caption = `The largest absolute error in each block${unit === "steps" ? ", in steps" : ""}.${crosses}`;
  return figure("map", "Error map", 300, 150, shapes, caption);
}

const SERIES = [
  { key: "sqnr_db", kind: "lowered", legend: "● lowered against float" },
  { key: "device_sqnr_db", kind: "device", legend: "■ device against reference" },
];

function layerPlot({ layers, layer: blamed }) {
  const [left, right, exact, top, bottom] = [42, wideWidth() - 8, 24, 44, 150];
  const finite = layers.flatMap((each) => SERIES.map(({ key }) => number(each[key]))).filter(Number.isFinite);
  const low = Math.floor(finite.reduce((a, b) => Math.min(a, b), 0) / 10) * 10;
  const span = finite.reduce((a, b) => Math.max(a, b), 10) - low;
  const stride = Math.ceil(span / 50) * 10;
  const lines = Math.ceil(span / stride);
  const step = (right - left) / layers.length;
  const x = (index) => left + (index + 0.5) * step;
  const y = (db) => {
    if (Number.isFinite(db)) return bottom - ((bottom - top) * (db - low)) / (stride * lines);
    return db > 0 ? exact : bottom;
  };
  const size = Math.max(1.5, Math.min(3.5, step / 2));

  const shapes = [rule(left, exact, right, exact, "grid"), label(left - 5, exact + 4, "exact", "end")];
  for (let db = low; db <= low + stride * lines; db += stride) {
    shapes.push(rule(left, y(db), right, y(db), db === low ? "axis" : "grid"), label(left - 5, y(db) + 4, String(db), "end"));
  }
  const culprit = layers.findIndex((each) => blamed && layerName(each.layer) === layerName(blamed));
  if (culprit >= 0) {
    const name = clip(blamed.node, Math.floor(right / 15));
    const [width, isLeft] = [Math.min(24, Math.max(step, 4)), x(culprit) < (left + right) / 2];
    shapes.push(
      svg("rect", { x: x(culprit) - width / 2, y: 14, width, height: bottom - 14, class: "blamed" }),
      label(x(culprit) + (isLeft ? -5 : 5), 10, isLeft ? `▼ ${name}` : `${name} ▼`, isLeft ? "start" : "end", "culprit"),
    );
  }
  const legend = [];
  for (const { key, kind, legend: text } of SERIES) {
    const points = layers.flatMap((each, index) => (each[key] == null ? [] : [[x(index), y(number(each[key])), each]]));
    if (!points.length) continue;
    legend.push(html("span", { class: kind }, text));
    shapes.push(svg("polyline", { points: points.map(([across, down]) => `${across},${down}`).join(" "), class: kind }));
    for (const [cx, cy, each] of points) {
      const square = { x: cx - size, y: cy - size, width: 2 * size, height: 2 * size };
      const [tag, shape] = kind === "device" ? ["rect", square] : ["circle", { cx, cy, r: size }];
      shapes.push(svg(tag, { ...shape, class: kind }, tip(`${layerName(each.layer)}: ${decibels(each[key])}`)));
    }
  }
  const every = Math.ceil(layers.length / Math.floor(right / 120));
  layers.forEach((each, index) => {
    if (index % every === Math.floor((every - 1) / 2)) {
      const across = Math.min(Math.max(x(index), 56), right - 48);
      shapes.push(rule(x(index), bottom, x(index), bottom + 4, "axis"), label(across, bottom + 16, clip(each.layer.node, 18)));
    }
    if (each.clipped) {
      const note = tip(`${layerName(each.layer)}: ${percent(each.clipped)} clipped`);
      shapes.push(svg("path", { d: `M${x(index)} ${bottom - 10}l5 9h-10z`, class: "clipped" }, note));
    }
  });
  if (layers.some((each) => each.clipped)) legend.push(html("span", { class: "clipped" }, "▲ clipped"));
  if (culprit >= 0) legend.push(html("span", { class: "culprit" }, "▼ blamed layer"));
  return figure("layers", "SQNR by layer, in dB", right + 8, 170, shapes, legend);
}

const COSTS = [
  { key: "estimated_cycles", title: "Cycles by layer, as the compiler estimates them", unit: "cycles" },
  { key: "sram_bytes", title: "SRAM in use at each layer, in bytes", unit: "bytes" },
];

function costPlot(layers, { key, title, unit }) {
  const [left, right, top, bottom] = [42, wideWidth() - 8, 8, 98];
  const peak = layers.reduce((best, each) => (each[key] > (best?.[key] ?? 0) ? each : best), null);
  if (!peak) return null;
  const step = Math.min(130, (right - left) / layers.length);
  const y = (value) => bottom - ((bottom - top) * value) / peak[key];
  const shapes = [0, peak[key] / 2, peak[key]].map((value) => [
    rule(left, y(value), right, y(value), value ? "grid" : "axis"),
    label(left - 5, y(value) + 4, compact(value), "end"),
  ]);
  const every = Math.ceil(130 / step);
  layers.forEach((each, index) => {
    const [x, name] = [left + index * step, `${each.name} (${each.op})`];
    const width = step > 3 ? Math.min(step - 1, 48) : step;
    if (!each.on_device) {
      shapes.push(svg("rect", { x, y: top, width, height: bottom - top, class: "host" }, tip(`${name}: on the host`)));
    } else if (each[key] != null) {
      const box = { x, y: y(each[key]), width, height: bottom - y(each[key]) };
      shapes.push(svg("rect", { ...box, class: each === peak ? "cost peak" : "cost" }, tip(`${name}: ${whole(each[key])} ${unit}`)));
    }
    if (index % every === 0 && x < right - 110) {
      const ending = each.name.length > 21 ? `…${each.name.slice(-20)}` : each.name; // where paths differ
      shapes.push(rule(x + width / 2, bottom, x + width / 2, bottom + 4, "axis"), label(x, bottom + 16, ending, "start"));
    }
  });
  const caption = [
    html("span", { class: "device" }, `■ most: ${whole(peak[key])} ${unit} in ${peak.name} (${peak.op})`),
    layers.some((each) => !each.on_device) && html("span", {}, "▒ on the host"),
  ];
  return figure("layers costs", title, right + 8, 118, shapes, caption);
}

const clip = (text, length) => (text.length > length ? `${text.slice(0, length - 6)}…${text.slice(-5)}` : text);
const percent = (share) => `${brief(100 * share)}%`;
