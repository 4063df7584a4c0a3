// Text reaches the document only as text nodes and attribute values, never as markup.
function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function figure(value, digits = 4) {
  if (!Number.isFinite(value)) return "–";
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-4 || size >= 1e12)) return value.toExponential(1);
  return value.toLocaleString("en", size >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits });
}

function ticks(low, high, leastGap) {
  const rough = Math.max((high - low) / 5, leastGap);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / gap);
  return Array.from({ length: Math.floor(high / gap) - first + 1 }, (_, at) => (first + at) * gap + 0);
}

// Each series has `points` of [step, value], a `colour`, and perhaps `dots`.
function plot(box, series, { fromZero = false } = {}) {
  for (const one of series) one.points = one.points.filter(([, value]) => Number.isFinite(value));
  const all = series.flatMap((one) => one.points);
  if (all.length === 0) return box.replaceChildren(html("p", { class: "soft" }, "No steps yet."));

  const [width, height, left, bottom, margin] = [box.clientWidth, box.clientHeight, 56, 18, 8];
  const [steps, values] = [all.map(([step]) => step), all.map(([, value]) => value)];
  const first = Math.min(...steps);
  const last = Math.max(first + 1, ...steps);
  const [least, most] = [fromZero ? 0 : Math.min(...values), Math.max(...values)];
  const padding = Math.max((most - least) * 0.06, Math.abs(most) * 1e-3) || 1;
  const [low, high] = [fromZero ? 0 : least - padding, most + padding];
  const x = (step) => left + ((step - first) / (last - first)) * (width - left - 2 * margin);
  const logarithmic = least > 0 && most > 100 * least;
  const depth = (value) =>
    logarithmic ? Math.log(high / value) / Math.log(high / (0.8 * least)) : (high - value) / (high - low);
  const y = (value) => margin + depth(value) * (height - bottom - margin);
  const levels = logarithmic ? ticks(Math.log10(least), Math.log10(high), 1).map((power) => 10 ** power) : ticks(low, high, 0);

  const picture = svg("svg", { width, height, role: "img" });
  for (const value of levels) {
    picture.append(
      svg("line", { x1: left, x2: width, y1: y(value), y2: y(value) }),
      svg("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, figure(value)),
    );
  }
  for (const step of ticks(first, last, 1)) {
    picture.append(svg("text", { x: x(step), y: height - 2, "text-anchor": "middle" }, figure(step)));
  }
  for (const { points, colour, dots } of series) {
    const places = points.map(([step, value]) => [x(step), y(value)]);
    picture.append(svg("polyline", { points: places.join(" "), stroke: colour }));
    const r = points.length > 30 ? 1.5 : 3;
    if (dots || points.length === 1) picture.append(...places.map(([cx, cy]) => svg("circle", { cx, cy, r, fill: colour })));
  }
  const cursor = svg("g", {});
  picture.append(cursor);
  picture.onpointerleave = () => cursor.replaceChildren();
  picture.onpointermove = (event) => {
    const distance = ([step]) => Math.abs(x(step) - (event.clientX - picture.getBoundingClientRect().left));
    const [step, value] = all.reduce((best, point) => (distance(point) < distance(best) ? point : best));
    cursor.replaceChildren(
      svg("circle", { cx: x(step), cy: y(value), r: 4, fill: "var(--ink)" }),
      svg("text", { class: "readout", x: width, y: 12, "text-anchor": "end" }, `step ${figure(step)}: ${figure(value)}`),
    );
  };
  box.replaceChildren(picture);
}
