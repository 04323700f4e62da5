// All that is known of one result.

const CHECK_OUTCOMES = { passed: "✓ passed", mismatched: "✕ mismatch", ran: "○ not compared", error: "! error" };
const INCIDENTS = {
  retried: "retried",
  unhealthy: "failed its health check",
  quarantined: "quarantined",
  returned: "came back",
  reset: "was reset",
  timeout: "used up the test's time",
};

function detail(result, run) {
  const where = [result.target, `${result.seconds} s`, !result.ended && "it had not ended"];
  return [
    html("div", { class: "title" }, badge(kindOf(result)), html("span", { class: "quiet" }, where.filter(Boolean).join(" · "))),
    html("h2", {}, result.id),
    result.outcome === "uncompared" && html("p", {}, "The test passed, but hilt compared no output of the device."),
    result.outcome === "flaky" && html("p", {}, "The test failed, and passed only when it was run again."),
    result.reason && html("p", { class: "reason" }, `Reason: ${result.reason}`),
    (result.history?.findings ?? []).map(({ kind, text }) =>
      html("p", { class: `notice finding ${OUTCOMES[`is-${kind}`].tone}` }, html("strong", {}, `${OUTCOMES[`is-${kind}`].label}: `), text)),
    result.warnings.map((text) => html("p", { class: "notice warn" }, `△ ${text}`)),
    result.problems.map((each) => problemView(each, result.problems.length > 1)),
    result.history && historyView(result.history, run.history.runs),
    result.incidents.length > 0 && [
      html("h3", {}, "Faults of the lab"),
      table(["Device", "What", "Why"], result.incidents.map((each) => [each.device, INCIDENTS[each.kind], each.reason])),
    ],
    result.checks.some((each) => each.score) && [html("h3", {}, "Evaluations"), scoresTable(result.checks)],
    result.checks.length > 0 && [html("h3", {}, "Checks"), checksTable(result.checks)],
    result.reruns.map((attempt, index) => folded(`Attempt ${index + 1}: ${OUTCOMES[attempt.outcome].label}`, () => [
      attempt.problems.map((each) => problemView(each, attempt.problems.length > 1)),
      attempt.checks.some((each) => each.score) && scoresTable(attempt.checks),
      attempt.checks.length > 0 && checksTable(attempt.checks),
    ])),
    result.profiles.map((each, index) => profileView(each, index > 0)),
    result.checks.some((each) => each.hashes?.model) && folded("Hashes and settings", () => provenanceTable(result.checks)),
    Object.entries(result.logs).map(([title, text]) => folded(title, () => html("pre", {}, text))),
  ];
}

function problemView(problem, isOneOfMany) {
  const { diagnosis, when } = problem;
  const isLost = diagnosis?.stage === "quantization";
  const facts = [
    ["Stage", diagnosis && html("strong", {}, [diagnosis.stage, diagnosis.pass_name].filter(Boolean).join(": "))],
    [isLost ? "Layer that loses most" : "First differing layer", diagnosis?.layer && html("strong", {}, layerName(diagnosis.layer))],
    ["Blame", diagnosis?.blame],
    ["Run again", diagnosis?.flaky != null && (diagnosis.flaky ? "flaky: other outputs" : "steady: the same outputs")],
    ["Bundle", problem.bundle && bundleLink(problem.bundle)],
    ["Replay the download", problem.replay_beside && [
      commandView(problem.replay_beside),
      problem.needs_lab && html("small", {}, "A lab's device ran it. Add --lab with the lab file, or --target for another engine."),
    ]],
    ["Replay in this folder", problem.bundle && commandView(problem.replay)],
  ].filter(([, value]) => value);
  const hasRatios = diagnosis?.layers.some((each) => SERIES.some(({ key }) => each[key] != null));
  return html(
    "article",
    {},
    (isOneOfMany || (when && when !== "call")) && html("h3", {}, OUTCOMES[problem.kind].label, when && ` (${when})`),
    facts.length > 0 && html("dl", {}, facts.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)])),
    html("pre", { class: "message" }, problem.message.split(/(?<=\n)/).map((line) => html("span", {}, line))),
    diagnosis && html(
      "div",
      { class: "plots" },
      hasRatios && layerPlot(diagnosis),
      diagnosis.errors && [histogram(diagnosis.errors), errorMap(diagnosis.errors)],
    ),
    hasRatios && folded("Layers as a table", () => layersTable(diagnosis.layers)),
    problem.traceback !== problem.message && folded("Traceback", () => html("pre", {}, problem.traceback)),
  );
}

function commandView(text) {
  const code = html("code", { class: "command", tabindex: 0 }, text);
  const button = html("button", { type: "button", class: "copy", "aria-label": `Copy ${text}`, "aria-live": "polite" }, "Copy");
  const selectIt = () => getSelection().selectAllChildren(code);
  code.addEventListener("focus", selectIt);
  button.addEventListener("click", () => {
    selectIt();
    // Unlike navigator.clipboard, this also works on a page that came over plain HTTP.
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  });
  return [code, " ", button];
}

function bundleLink(path) {
  const href = `./${path.split("/").map(encodeURIComponent).join("/")}`;
  return [
    html("a", { href, download: "" }, path.split("/").at(-1)),
    path.startsWith("../") && html("small", {}, "It is outside this folder, on the machine that ran the test. --hilt-report-bundles puts it here."),
  ];
}

function layersTable(layers) {
  const rows = layers.map((each) => [
    layerName(each.layer),
    decibels(each.sqnr_db),
    decibels(each.lost_db),
    each.clipped > 0 && percent(each.clipped),
    decibels(each.device_sqnr_db),
  ]);
  return table(["Layer", "Lowered", "Lost", "Clipped", "Device"], rows);
}

function profileView({ model, engine, layers, error }, isFolded) {
  const title = `Layers of ${model} on ${engine}`;
  const cycles = layers.reduce((sum, each) => sum + each.estimated_cycles, 0);
  const row = (each) => [
    each.name,
    each.op,
    each.on_device ? each.estimated_cycles != null && whole(each.estimated_cycles) : "on the host",
    each.estimated_cycles != null && cycles > 0 && percent(each.estimated_cycles / cycles),
    each.sram_bytes != null && whole(each.sram_bytes),
  ];
  const content = () => error ? html("p", { class: "notice warn" }, `The layers could not be listed. ${error}`) : [
    html("div", { class: "plots" }, COSTS.map((cost) => costPlot(layers, cost))),
    folded("Cycles and SRAM as a table", () => table(["Layer", "Op", "Cycles (est.)", "Share", "SRAM bytes"], layers.map(row))),
  ];
  return isFolded ? folded(title, content) : [html("h3", {}, title), content()];
}

function provenanceTable(checks) {
  const listed = (values) => Object.entries(values).map(([name, value]) => html("div", {}, `${name}: `, html("code", {}, value)));
  return table(["Check", "Hashes", "Settings"], checks.map((each, index) => [`${index + 1} ${each.model}`, listed(each.hashes), listed(each.settings)]));
}

function scoresTable(checks) {
  const rows = checks.filter((each) => each.score).map(({ model, score }) => [
    [score.metric, html("div", { class: "quiet" }, model)],
    html("strong", {}, scoreText(score.metric, score.device)),
    scoreText(score.metric, score.source) || "none",
    scoreText("agreement", score.agreement),
    decibels(score.sqnr_db),
    whole(score.samples),
    score.worst.join(", "),
  ]);
  return table(["Metric", "Device", "Source", "Agreement", "SQNR", "Samples", "Worst samples"], rows);
}

function checksTable(checks) {
  const metric = ([name, value]) => {
    const plain = name.replace(/^estimated_/, "");
    return html("div", { class: "metric" }, `${plain.replaceAll("_", " ")}: ${whole(number(value))}${plain === name ? "" : " (estimate)"}`);
  };
  const rows = checks.map((check) => [
    [CHECK_OUTCOMES[check.outcome], html("div", { class: "quiet" }, check.model)],
    [check.engine, html("div", { class: "quiet" }, check.device), check.host_nodes.length > 0 && `on the host: ${check.host_nodes.join(", ")}`],
    check.compared_with.join(", "),
    String(check.max_steps ?? ""),
    [decibels(check.sqnr_db), check.calibrated_on_inputs && html("small", {}, "calibrated on the checked inputs")],
    Object.entries(check.metrics).map(metric),
  ]);
  return table(["Check", "Ran on", "Compared with", "Steps", "SQNR", "Metrics"], rows);
}
