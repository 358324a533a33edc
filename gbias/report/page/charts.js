// Charts, drawn by Plotly: their parts, their look, reading them by pointer and keyboard, and their export.
//
// A chart is { traces, x, y, height, legend, shapes }. A trace with `row(i, j)` can be read: that gives the row of
// its panel's table for a point or a cell.

const FONT = 12,
  FAMILY = "Helvetica, Arial, sans-serif",
  LETTER = 6.4,
  ROW = 18;
const THEMES = {
  light: {
    ink: "#1a1a1a",
    paper: "#ffffff",
    rule: "#e2e2e2",
    grey: "#777777",
    blank: "#d8d8d8",
    less: "#762a83",
    more: "#1b7837",
    swap: {},
  },
  dark: {
    ink: "#e8e8e8",
    paper: "#16181c",
    rule: "#363a42",
    grey: "#a0a4ac",
    blank: "#464a52",
    less: "#cf8be6",
    more: "#6fd08a",
    swap: { "#000000": "#ffffff", "#0072B2": "#3d9be0" },
  },
};

// Starting Plotly is most of the wait, so the text is painted first. A hidden tab paints nothing.
async function loadLibrary(source) {
  if (!document.hidden) await new Promise(resume => requestAnimationFrame(() => setTimeout(resume)));
  document.head.append(element("script", { textContent: await source }));
}

// Plotly reads some HTML and $formulas$ in its text.
const literal = text => text.replace(/[&<>$]/g, c => `&#${c.charCodeAt(0)};`).replace(/[\0-\x1f]/g, " ");

const ruler = Object.assign(element("canvas").getContext("2d"), { font: `${FONT}px ${FAMILY}` });
const widest = texts => Math.ceil(most(texts.map(text => ruler.measureText(text).width)));

function colourOf(n, theme) {
  const colour = DATA.colours[n % DATA.colours.length];
  return theme.swap[colour] ?? colour;
}

// At most about `letters` each, and still distinct: names that a cut would merge show where they part.
function shortened(names, letters) {
  const head = Math.round(0.3 * letters),
    tail = letters - head - 1;
  const twins = (texts, n) => range(texts.length).filter(other => texts[other] === texts[n]);
  const cut = names.map(name => (name.length > letters ? `${name.slice(0, head)}…${name.slice(-tail)}` : name));
  const apart = names.map((name, n) => {
    const others =
      cut[n] === name
        ? []
        : twins(cut, n)
            .map(other => names[other])
            .filter(other => other !== name);
    if (!others.length) return cut[n];
    const parting = most(others.map(other => range(name.length + 1).find(place => other[place] !== name[place])));
    const start = Math.max(parting - Math.floor(tail / 2), head);
    return `${name.slice(0, head)}…${name.slice(start, start + tail - 1)}…`;
  });
  return apart.map((name, n) => (apart.indexOf(name) < n ? `${name} (${twins(apart, n).indexOf(n) + 1})` : name));
}

function wrapped(text, letters) {
  return text.match(new RegExp(`\\S.{0,${letters - 1}}(?=\\s|$)|\\S{${letters}}`, "gu")) ?? [];
}

// An axis with a tick for each name. `room` is the pixels that the names may take.
function namedAxis(names, room, isDown) {
  const labels = shortened(names, Math.floor(room / LETTER)),
    ends = [-0.5, names.length - 0.5];
  const axis = {
    tickvals: range(names.length),
    ticktext: labels.map(literal),
    showgrid: false,
    range: isDown ? ends.reverse() : ends,
  };
  return { ...axis, tickangle: isDown ? 0 : -90, room: widest(labels) + 14 };
}

const namesDown = (names, frame) => namedAxis(names, frame.width * 0.42, true);
const namesAcross = (names, frame) => namedAxis(names, frame.isExport ? 300 : 170, false);

// An axis for powers of ten, which are drawn as such since a deep model's norm is beyond any float.
function powerAxis(title, powers) {
  const finite = powers.filter(Number.isFinite),
    pad = Math.max((most(finite) - least(finite)) / 20, 0.01);
  const low = least(finite) - pad,
    high = most(finite) + pad,
    stride = Math.ceil((high - low) / 6);
  const decades = range(Math.ceil((high - low) / stride) + 2).map(n => (Math.floor(low / stride) + n) * stride);
  const ticksAt = leads =>
    decades
      .flatMap(power => leads.map(lead => [lead, power]))
      .filter(([lead, power]) => Math.abs(power + Math.log10(lead) - (low + high) / 2) <= (high - low) / 2);
  const choices = [
    [1],
    [1, 2, 5],
    ...[100, 50, 20, 10, 5].map(gap => range(900 / gap).map(n => (100 + n * gap) / 100)),
  ];
  const ticks = choices.map(ticksAt).find(found => found.length >= 3) ?? ticksAt(choices.at(-1));
  const text = ([lead, power]) =>
    power >= -3 && power < 5 ? figureText(lead * 10 ** power) : `${lead === 1 ? "" : `${lead}×`}10<sup>${power}</sup>`;
  return {
    title,
    range: [low, high],
    tickvals: ticks.map(([lead, power]) => power + Math.log10(lead)),
    ticktext: ticks.map(text),
    room: 76,
  };
}

// Shares, on a logarithmic scale that is the same in all panels. Zero has the lowest colour.
function shareHeat(z, row, title, decades = 3) {
  const tickvals = range(decades + 1).map(n => -n),
    ticktext = tickvals.map(n => `${n === -decades ? "≤" : ""}${figureText(10 ** (n + 2))}%`);
  const levels = z.map(line => Array.from(line, share => Math.max(Math.log10(share), -decades)));
  return {
    type: "heatmap",
    z: levels,
    zmin: -decades,
    zmax: 0,
    colorscale: "Viridis",
    row,
    colorbar: { title, tickvals, ticktext },
  };
}

// Changes of shares. Colours follow the square root, so that one large change does not hide the others.
function changeHeat(z, row, title, theme) {
  const root = change => Math.sign(change) * Math.sqrt(Math.abs(change)),
    peak = most(z.flat().map(Math.abs)) || 1;
  const colorscale = [
    [0, theme.less],
    [0.5, theme.paper],
    [1, theme.more],
  ];
  const ticks = [-0.75, -0.2, 0, 0.2, 0.75].map(share => Number((share * peak).toPrecision(1)));
  const colorbar = { title, tickvals: ticks.map(root), ticktext: ticks.map(tick => FORMATS.change(100 * tick)) };
  return {
    type: "heatmap",
    z: z.map(line => line.map(root)),
    zmin: -root(peak),
    zmax: root(peak),
    colorscale,
    row,
    xgap: 1,
    ygap: 1,
    colorbar,
  };
}

// Plotly's data and layout. An export has a `heading`: its title, and then the line that says what it shows.
function plotlyFigure(chart, { width, theme }, heading) {
  const lines = heading ? heading.slice(1).flatMap(text => wrapped(text, Math.floor((width - 24) / LETTER))) : [];
  const entries = chart.traces.filter(trace => trace.name),
    heat = chart.traces.find(trace => trace.colorbar);
  const names = shortened(
    entries.map(trace => trace.name),
    Math.floor((width - 70) / LETTER),
  );
  const perLine = Math.max(Math.floor((width - 20) / (widest(names) + 46)), 1);
  const key = heat ? 52 : entries.length ? 19 * Math.ceil(entries.length / perLine) + 12 : 0,
    top = heading ? 42 + 16 * lines.length : 4;
  const margin = { t: top + key + 4, r: 14, l: chart.y.room ?? 66, b: (chart.x.room ?? 26) + (chart.x.title ? 22 : 0) };
  const height = chart.height + margin.t + margin.b,
    keyAt = { yref: "container", y: 1 - top / height, yanchor: "top", orientation: "h" };
  // Plotly's own title for a colour bar falls onto the bar in a low chart.
  const middle = Math.min((width / 2 - margin.l) / (width - margin.l - margin.r), 0.5),
    overBar = { xref: "paper", x: middle, xanchor: "center", yref: "paper", y: 1, yanchor: "top", yshift: key + 6 };
  const axis = ({ room, title, ...own }) => ({
    title: { text: title, standoff: 8, font: { size: FONT } },
    gridcolor: theme.rule,
    linecolor: theme.rule,
    zeroline: false,
    showgrid: !heat,
    fixedrange: true,
    exponentformat: "none",
    separatethousands: true,
    automargin: true,
    ...own,
  });
  const data = chart.traces.map(({ row, colorbar, ...trace }) => ({
    ...trace,
    hoverinfo: row ? "none" : "skip",
    showlegend: Boolean(trace.name),
    ...(trace.name && { name: literal(names.shift()) }),
    ...(colorbar && {
      colorbar: {
        ...colorbar,
        ...keyAt,
        title: undefined,
        y: 1 - (top + 18) / height,
        tickangle: 0,
        thickness: 9,
        outlinewidth: 0,
        x: middle,
        xanchor: "center",
        xpad: 0,
        ypad: 0,
        lenmode: "pixels",
        len: Math.min(width - 70, 360),
      },
    }),
  }));
  const layout = {
    width,
    height,
    margin,
    xaxis: axis(chart.x),
    yaxis: axis(chart.y),
    shapes: chart.shapes,
    annotations: heat ? [{ ...overBar, text: heat.colorbar.title, showarrow: false }] : [],
    hovermode: "closest",
    hoverdistance: 40,
    font: { family: FAMILY, size: FONT, color: theme.ink },
    paper_bgcolor: theme.paper,
    plot_bgcolor: heat ? theme.blank : theme.paper,
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    showlegend: entries.length > 0,
    legend: {
      ...keyAt,
      xref: "container",
      x: 0,
      traceorder: "normal",
      itemclick: false,
      itemdoubleclick: false,
      maxheight: 10000,
    },
    ...(heading && {
      title: {
        text: `<b>${literal(heading[0])}</b>`,
        font: { size: 15 },
        x: 12 / width,
        y: 1 - 24 / height,
        yanchor: "bottom",
        subtitle: { text: lines.map(literal).join("<br>"), font: { size: FONT } },
      },
    }),
  };
  return { data, layout };
}

// On white and at one width, whatever the screen. A canvas has a greatest height.
function imageOf(chart, frame, heading, format) {
  const figure = plotlyFigure(chart, frame, heading),
    { width, height } = figure.layout;
  return Plotly.toImage(figure, { format, width, height, scale: format === "png" ? Math.min(3, 16000 / height) : 1 });
}

const tip = document.getElementById("tip"),
  mark = element("div", { id: "mark", hidden: true });
tip.before(mark);

function hideTip() {
  tip.hidden = mark.hidden = true;
}

class Plot {
  // `describe` and `pick` take a row. `zoom` takes the two ends of the x axis, or nothing.
  constructor(label, { describe, pick, zoom }) {
    const ariaLabel = `${label}. The arrow keys read its values, and Enter selects one.`;
    this.node = element("div", {
      className: "chart",
      tabIndex: 0,
      role: "application",
      ariaLabel,
      onblur: hideTip,
      onmouseleave: hideTip,
    });
    this.node.addEventListener("keydown", event => this.press(event));
    Object.assign(this, { describe, pick, zoom });
  }

  async draw(chart, frame) {
    this.traces = chart.traces;
    this.isDown = chart.isDown;
    const config = { displayModeBar: false, showTips: false, doubleClick: "autosize" };
    await Plotly.react(this.node, { ...plotlyFigure(chart, frame), config });
    if (this.isBound) return;
    this.isBound = true;
    const place = ({ points: [{ curveNumber, pointNumber }] }) => [curveNumber, ...[pointNumber].flat().reverse()];
    this.node.on("plotly_hover", event => this.point(...place(event)));
    this.node.on("plotly_unhover", hideTip);
    this.node.on("plotly_click", event => {
      this.point(...place(event));
      this.pick(this.row);
    });
    this.node.on("plotly_relayout", change => this.zoom(change["xaxis.range[0]"], change["xaxis.range[1]"]));
  }

  // Shows the ith point of a trace, or the cell in its ith column and jth line.
  point(n, i, j) {
    const trace = this.traces[n],
      { xaxis, yaxis } = this.node._fullLayout,
      box = this.node.getBoundingClientRect();
    const pixel = (axis, value) =>
      axis._offset + Math.min(Math.max(isNumber(value) ? axis.d2p(value) || 0 : axis._length / 2, 0), axis._length);
    const x = box.left + scrollX + pixel(xaxis, trace.x?.[i] ?? i),
      y = box.top + scrollY + pixel(yaxis, trace.z ? (trace.y?.[j] ?? j) : trace.y[i]);
    this.at = [n, i, j];
    this.row = trace.row(i, j);
    tip.textContent = this.describe(this.row);
    tip.hidden = mark.hidden = false;
    Object.assign(mark.style, { left: `${x}px`, top: `${y}px` });
    tip.style.left = "0";
    const left = Math.max(Math.min(x + 14, scrollX + document.documentElement.clientWidth - tip.offsetWidth - 6), 0);
    const isLow = y + 20 + tip.offsetHeight > scrollY + innerHeight;
    Object.assign(tip.style, { left: `${left}px`, top: `${isLow ? y - 14 - tip.offsetHeight : y + 14}px` });
  }

  // One pair of arrows moves along a trace, and the other between traces or a heat map's lines.
  press(event) {
    if (event.key === "Escape") return hideTip();
    if (event.key === "Enter" && !tip.hidden) return this.pick(this.row);
    const moves = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
    const jumps = { Home: [-Infinity, 0], End: [Infinity, 0], PageUp: [-10, 0], PageDown: [10, 0] };
    const move = (this.isDown ? moves[event.key]?.reverse() : moves[event.key]) ?? jumps[event.key];
    if (!move || event.altKey || event.metaKey) return;
    event.preventDefault();
    const readable = range(this.traces.length).filter(n => this.traces[n].row),
      within = (n, count) => Math.max(Math.min(n, count - 1), 0);
    const [along, across] = this.at || jumps[event.key] ? move : [0, 0],
      [last, i, j = 0] = this.at ?? [readable[0], 0];
    const n = readable[within(readable.indexOf(last) + across, readable.length)],
      { x, z } = this.traces[n];
    this.point(n, within(i + along, (z?.[0] ?? x).length), z && within(j + across, z.length));
    mark.scrollIntoView({ block: "nearest" });
  }
}
