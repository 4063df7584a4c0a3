const PHASES = ["input", "forward", "backward", "communication", "waiting", "update", "saving", "other"];
const TONES = { compute: "good", input: "input", communication: "communication", straggler: "waiting", launch: "warn" };
const MANY_RANKS = 12;

const part = (id) => document.getElementById(id);
const soft = (words) => html("span", { class: "soft" }, words);
const percent = (share) => `${Math.round(100 * share)}%`;
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const ended = (report) => ["finished", "stopped", "failed"].includes(report.state);
const key = (colour, words) => html("span", {}, html("i", { class: "swatch", style: `background: ${colour}` }), words);
const withFlags = (words) => words.split(/(--[a-z][a-z-]+)/).map((piece, at) => (at % 2 ? html("code", {}, piece) : piece));

function bytes(count) {
  const unit = Math.max(0, Math.min(4, Math.floor(Math.log2(count) / 10)));
  return `${figure(count / 1024 ** unit, 3)} ${["B", "KiB", "MiB", "GiB", "TiB"][unit]}`;
}

function duration(seconds) {
  if (seconds < 90) return `${Math.round(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${figure(seconds / 3600, 2)} h`;
}

function showHeading(report, answers) {
  document.title = [report.model, report.state, "Lockstep"].filter(Boolean).join(" · ");
  part("model").textContent = report.model;
  part("state").textContent = part("state").className = report.state;
  const workers = `${report.workers} worker${report.workers === 1 ? "" : "s"} on ${report.device}`;
  const over = report.workers > 1 ? ` over ${report.transport}` : "";
  part("where").textContent = report.workers ? `${workers}${over} · ${report.out}` : "";

  const late = report.state === "training" && report.age_seconds > Math.max(10, (3 * report.step_ms) / 1000);
  let alert = "";
  if (report.state === "failed") alert = report.reason;
  else if (!live && !ended(report)) alert = `Saved at ${new Date(1000 * report.time).toLocaleString()}, before the run's end.`;
  else if (!answers) alert = "The job does not answer. If it has ended, see report.html in its folder.";
  else if (late) alert = `No report for ${duration(report.age_seconds)}: the job is in a long step, or stuck.`;
  part("alert").textContent = alert;
  part("alert").hidden = !alert;
}

function showVerdict({ verdict, workers }) {
  const box = part("verdict");
  box.style.setProperty("--tone", `var(--${TONES[verdict?.bound] ?? "line"})`);
  if (!verdict) {
    const words = workers ? "The verdict needs a few seconds of steps." : "No worker has reported yet.";
    return box.replaceChildren(html("p", { class: "soft" }, words));
  }
  const cut = verdict.text.indexOf(": ") + 1;
  box.replaceChildren(html("p", {}, html("strong", {}, verdict.text.slice(0, cut)), ...withFlags(verdict.text.slice(cut))));
  const notes = verdict.notes.filter((note) => !note.startsWith("Table ")); // These have a section of their own.
  if (notes.length) box.append(html("ul", {}, ...notes.map((note) => html("li", {}, ...withFlags(note)))));
}

function showFigures(report) {
  const tiles = [
    ["Step", figure(report.step), soft(report.last_step ? ` of ${figure(report.last_step)}` : "")],
    ["Epoch", figure(report.epoch)],
    ["Loss", figure(report.loss)],
    ["Samples a second", figure(report.samples_per_second, 3)],
    ["A step takes", figure(report.step_ms, 3), soft(" ms")],
  ];
  if (!ended(report) && report.step_ms && report.last_step) {
    tiles.push(["Steps left take", duration(((report.last_step - report.step) * report.step_ms) / 1000)]);
  }
  for (const [name, value] of Object.entries(report.scalars ?? {})) {
    tiles.push([name === "grad_norm" ? "Gradient norm" : name, figure(value, 3)]);
  }
  for (const [name, value] of Object.entries(report.evaluations.at(-1)?.metrics ?? {})) {
    tiles.push([`Eval ${name}`, figure(value)]);
  }
  part("tiles").replaceChildren(...tiles.map(([name, ...value]) => html("div", {}, html("dt", {}, name), html("dd", {}, ...value))));
  part("progress").value = report.last_step ? report.step / report.last_step : 0;
}

function showPlots({ curves, evaluations }) {
  const over = (values) => curves.step.map((step, at) => [step, values[at]]);
  const evaluated = evaluations.map(({ step, metrics }) => [step, metrics.loss]);
  const keys = evaluated.length ? [key("var(--forward)", "training"), key("var(--input)", "evaluation")] : [];
  part("loss-key").replaceChildren(...keys);
  plot(part("loss"), [
    { points: over(curves.loss), colour: "var(--forward)" },
    { points: evaluated, colour: "var(--input)", dots: true },
  ]);
  plot(part("throughput"), [{ points: over(curves.samples_per_second), colour: "var(--update)" }], { fromZero: true });
}

function rankRow(rank, atFault, many) {
  const total = sum(Object.values(rank.step_ms));
  const bar = PHASES.map((phase) => {
    const share = rank.step_ms[phase] / total;
    const title = `${phase}: ${figure(rank.step_ms[phase], 3)} ms, ${percent(share)}`;
    const style = `flex-grow: ${1000 * share}; background: var(--${phase})`;
    return html("span", { class: phase, title, style }, many || share < 0.06 ? "" : percent(share));
  });
  const memory = rank.gpu
    ? `GPU ${percent(rank.gpu.utilisation)} · ${bytes(rank.gpu.memory_used_bytes)} of ${bytes(rank.gpu.memory_total_bytes)}`
    : `peak ${bytes(rank.peak_memory_bytes)}`;
  const facts = `${memory} · sent ${bytes(rank.bytes_sent)}`;
  const brief = rank.gpu ? `GPU ${percent(rank.gpu.utilisation).padStart(4, "\u2007")}` : "";
  return html(
    "div",
    { class: atFault ? "rank at-fault" : "rank", title: `${rank.host} · ${figure(rank.samples)} samples · ${facts}` },
    html("span", { class: "name" }, `${many ? "" : "rank "}${rank.rank} `, soft(rank.host)),
    html("div", { class: "bar" }, ...bar),
    html("span", { class: "facts" }, many ? brief : facts),
  );
}

function showRanks(report) {
  const ranks = report.ranks.filter((rank) => sum(Object.values(rank.step_ms)) > 0);
  const many = ranks.length > MANY_RANKS;
  const inAll = (phase) => sum(ranks.map((rank) => rank.step_ms[phase]));
  const total = sum(PHASES.map(inAll));
  part("ranks-section").hidden = ranks.length === 0;
  part("legend").replaceChildren(...PHASES.map((phase) => key(`var(--${phase})`, `${phase} ${percent(inAll(phase) / total)}`)));
  part("ranks").className = many ? "many" : "";
  part("ranks").replaceChildren(...ranks.map((rank) => rankRow(rank, rank.rank === report.verdict?.rank, many)));
  if (ranks.length < report.workers) part("ranks").append(soft(`The first ${ranks.length} of ${report.workers} ranks.`));
}

const row = (tag, cells) => html("tr", {}, ...cells.map((cell) => html(tag, {}, cell)));

function showShards({ ranks }) {
  const holders = ranks.filter((rank) => rank.held);
  const cells = ({ rank, host, held }) => [
    `rank ${rank} · ${host}`, figure(held.shards), figure(held.rows), bytes(held.bytes),
    held.hottest === undefined ? "–" : `${held.hottest}, at ${figure(held.hottest_load, 3)}× the mean`,
  ];
  part("shards-section").hidden = holders.length === 0;
  part("shards").replaceChildren(
    row("th", ["Worker", "Shards", "Rows", "Memory", "Hottest shard"]),
    ...holders.map((rank) => row("td", cells(rank))),
  );
}

function showTables({ tables }) {
  const cells = ({ name, rows, rows_touched, scheme, bytes_sent, bytes_if_dense }) => [
    name, figure(rows), figure(rows_touched, 3), scheme, bytes(bytes_sent), bytes(bytes_if_dense),
    bytes_if_dense ? `${figure((100 * bytes_sent) / bytes_if_dense, 2)}%` : "–",
  ];
  part("tables-section").hidden = tables.length === 0;
  part("tables").replaceChildren(
    row("th", ["Table", "Rows", "Touched", "Scheme", "Sent", "If dense", "Of dense"]),
    ...tables.map((table) => row("td", cells(table))),
  );
}

function showEvents({ events }) {
  const item = ({ time, text }) => {
    const date = new Date(1000 * time);
    return html("li", {}, html("time", { title: date.toLocaleString() }, date.toLocaleTimeString("en-GB")), html("span", {}, text));
  };
  part("events-section").hidden = events.length === 0;
  part("events").replaceChildren(...events.map(item).reverse());
}

const data = JSON.parse(part("data").textContent);
const live = data.live;
let latest = data.report;

// What the reader has selected or points at is left alone, until the last report.
function show(answers) {
  const pointsAt = (kind) => !ended(latest) && document.querySelector(`${kind}:hover`);
  showHeading(latest, answers);
  if (ended(latest) || getSelection().isCollapsed) {
    for (const draw of [showVerdict, showFigures, showTables, showShards, showEvents]) draw(latest);
  }
  if (!pointsAt(".plot")) showPlots(latest);
  if (!pointsAt(".rank")) showRanks(latest);
}

async function follow() {
  let answers = true;
  try {
    latest = await (await fetch("status.json", { signal: AbortSignal.timeout(10000) })).json();
  } catch {
    answers = false;
  }
  show(answers);
  if (!ended(latest)) setTimeout(follow, 1000);
}

show(true);
addEventListener("resize", () => showPlots(latest));
if (live) follow();
