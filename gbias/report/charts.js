// Small SVG charts. Text enters the page through append() only, so it stays text.

const WIDTH = 540, HEIGHT = 330;
const VIRIDIS = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];

function shape(parent, tag, attributes, text) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  if (text !== undefined) node.append(text);
  parent.append(node);
  return node;
}

function number(value) {
  if (value === null || Number.isNaN(value)) return "–";
  return value.toLocaleString("en", value >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });
}

function powerOfTen(logarithm) {
  if (logarithm === null) return "–";
  if (logarithm > -3.5 && logarithm < 6) return number(10 ** logarithm);
  const exponent = Math.floor(logarithm + 1e-9);
  return `${Number((10 ** (logarithm - exponent)).toFixed(2))}e${exponent}`;
}

function roundTicks(low, high, least = 0) {
  const rough = (high - low) / 6, unit = 10 ** Math.floor(Math.log10(rough));
  const gap = Math.max(least, unit * [1, 2, 5, 10].find(factor => unit * factor >= rough));
  const first = Math.ceil(low / gap);
  return Array.from({ length: Math.floor(high / gap) - first + 1 }, (_, index) => (first + index) * gap);
}

function shortened(text, most) {
  return text.length > most ? "…" + text.slice(1 - most) : text;
}

// Each axis is {range, title, ticks: [[value, text], ...]}.
function chart(holder, x, y, { left = 62, right = 14, bottom = 42 } = {}) {
  holder.replaceChildren();
  const svg = shape(holder, "svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img" });
  const box = { left, right: WIDTH - right, top: 10, bottom: HEIGHT - bottom };
  const scale = ([low, high], from, to) => value => from + (to - from) * (value - low) / (high - low);
  const across = scale(x.range, box.left, box.right), up = scale(y.range, box.bottom, box.top);
  for (const [value, text] of x.ticks) {
    const place = `translate(${across(value) + (x.upright ? 4 : 0)} ${box.bottom + (x.upright ? 5 : 15)})`;
    const turn = x.upright ? " rotate(-90)" : "";
    shape(svg, "text", { transform: place + turn, "text-anchor": x.upright ? "end" : "middle" }, text);
  }
  for (const [value, text] of y.ticks) {
    shape(svg, "text", { x: left - 6, y: up(value) + 4, "text-anchor": "end" }, text);
    if (y.grid) shape(svg, "path", { d: `M${box.left} ${up(value)}H${box.right}`, stroke: "#e8e8e8" });
  }
  shape(svg, "text", { x: (box.left + box.right) / 2, y: HEIGHT - 6, "text-anchor": "middle" }, x.title ?? "");
  const side = `translate(11 ${(box.top + box.bottom) / 2}) rotate(-90)`;
  shape(svg, "text", { transform: side, "text-anchor": "middle" }, y.title ?? "");
  shape(svg, "path", { d: `M${box.left} ${box.top}V${box.bottom}H${box.right}`, stroke: "#555", fill: "none" });
  return { svg, box, across, up };
}

function trace(plot, points) {
  const known = points.filter(([, y]) => y !== null);
  return known.map(([x, y], n) => `${n ? "L" : "M"}${plot.across(x).toFixed(1)} ${plot.up(y).toFixed(1)}`).join("");
}

function markStep(plot, step) {
  const d = `M${plot.across(step)} ${plot.box.top}V${plot.box.bottom}`;
  shape(plot.svg, "path", { d, stroke: "#999", "stroke-width": 1.5 });
}

// level(column, row) is from 0 to 1, or null for a blank. Row 0 is at the top.
function paint(plot, box, columns, rows, level) {
  const canvas = Object.assign(document.createElement("canvas"), { width: columns, height: rows });
  const context = canvas.getContext("2d"), image = context.createImageData(columns, rows);
  for (let cell = 0; cell < columns * rows; cell++) {
    const value = level(cell % columns, Math.floor(cell / columns));
    if (value === null) continue;
    const place = Math.min(Math.max(value, 0), 0.9999) * (VIRIDIS.length - 1), below = Math.floor(place);
    const colour = VIRIDIS[below].map((part, n) => part + (VIRIDIS[below + 1][n] - part) * (place - below));
    image.data.set([...colour, 255], 4 * cell);
  }
  context.putImageData(image, 0, 0);
  shape(plot.svg, "image", {
    href: canvas.toDataURL(), x: box.left, y: box.top, width: box.right - box.left, height: box.bottom - box.top,
    preserveAspectRatio: "none", style: "image-rendering: pixelated",
  });
}

function heatMap(plot, columns, rows, level, decades) {
  const { right, top, bottom } = plot.box;
  paint(plot, plot.box, columns, rows, level);
  paint(plot, { left: right + 12, right: right + 24, top, bottom }, 1, 64, (_, row) => 1 - row / 63);
  for (let decade = 0; decade <= decades; decade++) {
    const y = top + (bottom - top) * decade / decades + 4;
    shape(plot.svg, "text", { x: right + 28, y }, `${decade === decades ? "≤" : ""}${number(100 / 10 ** decade)}%`);
  }
}
