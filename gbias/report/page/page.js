// The view, which lives in the address, its controls, and the drawing of the panels.

const byId = id => document.getElementById(id);
const darkScheme = matchMedia("(prefers-color-scheme: dark)"),
  narrow = matchMedia("(max-width: 700px)");
const MENUS = ["run", "tensor", "depth", "against", "section", "rows", "digits", "layer"],
  PICKED = ["tensor", "layer", "step", "keep"],
  SLIDERS = { step: "run", since: "against" };
let address,
  view,
  panels,
  library,
  turn = 0;

// Each menu's options, as [name in the address, value, text].
function optionsOf(key) {
  const choices = () => DATA.choices.map(choice => [choice.name, choice, seedsText(choice)]),
    plain = names => names.map(name => [name, name, name]);
  return {
    run: choices,
    against: choices,
    tensor: () => DATA.tensors.map(tensor => [tensor.name, tensor, tensor.name]),
    depth: () => DATA.depths.map(one => [String(one.depth), one, one.text]),
    section: () => plain(["all", ...distinct(DATA.tensors.map(tensor => tensor.section))]),
    layer: () => plain(surveyedLayers()),
    rows: () => plain(["leading", "all"]),
    digits: () => plain(["usual", "all"]),
  }[key]();
}

// What the address does not say, or says wrongly, has its default. A step stays as it was chosen, whatever the run.
function readView() {
  const named = (key, wanted) => optionsOf(key).find(([name]) => name === wanted)?.[1],
    chosen = key => named(key, address.get(key));
  const number = key => (Number.isFinite(parseFloat(address.get(key))) ? parseFloat(address.get(key)) : undefined);
  const read = Object.fromEntries(MENUS.map(key => [key, chosen(key) ?? optionsOf(key)[0]?.[1]]));
  const [first] = DATA.choices;
  read.tensor = chosen("tensor") ?? named("tensor", first.tensor);
  read.depth = chosen("depth") ?? named("depth", String(first.depth));
  read.against = chosen("against") ?? DATA.choices[read.run.against];
  read.step = number("step") ?? read.run.step ?? 0;
  // Another name stands at the same step unless one is chosen, and the run itself at its start.
  read.since = number("since") ?? (read.against === read.run ? read.run.start : undefined);
  read.keep = Math.round(Math.min(Math.max(number("keep") ?? 50, 0), 100));
  read.zoom = number("from") < number("to") ? [number("from"), number("to")] : undefined;
  return read;
}

function change(entries) {
  for (const [key, value] of Object.entries(entries))
    value === undefined ? address.delete(key) : address.set(key, value);
  // Browsers refuse a page that rewrites its address many times a second, as a slider would.
  clearTimeout(change.timer);
  change.timer = setTimeout(() => history.replaceState(null, "", `#${address}`), 100);
  refresh();
}

const stepsOf = choice => (hasRuns() ? view.tensor.steps[choice.n] : [0]);

function showControls() {
  for (const key of MENUS) byId(key).selectedIndex = optionsOf(key).findIndex(([, value]) => value === view[key]);
  for (const [key, owner] of Object.entries(SLIDERS)) {
    const steps = stepsOf(view[owner] ?? view.run),
      step = nearest(steps, view[key] ?? nearest(stepsOf(view.run), view.step));
    Object.assign(byId(key), { max: steps.length - 1, value: steps.indexOf(step), ariaValueText: `step ${step}` });
    byId(`${key}-shown`).value = whole(step);
  }
  byId("keep").value = view.keep;
  byId("keep-shown").value = `${view.keep}%`;
  const shown = hasRuns() ? `step ${byId("step-shown").value}, ${view.tensor.name}` : `keep ${view.keep}%`;
  byId("view-shown").textContent = `View: ${view.run.name}, ${shown}`;
}

class Panel {
  constructor(kind) {
    const { id, title, help, isWide, isTable } = (this.kind = kind);
    const pick = row => change(this.placeOf(row));
    this.table = new Table({
      sort: order => change({ [`${id}.order`]: order }),
      pick,
      isPicked: row => {
        const entries = Object.entries(this.placeOf(row));
        return entries.length ? entries.every(([key, value]) => (view[key]?.name ?? view[key]) === value) : undefined;
      },
    });
    this.plot = new Plot(title, {
      describe: row =>
        this.content.columns
          .flatMap(([name, format], n) =>
            isBlank(row[n]) || name === "Size" ? [] : `${name}: ${written(row[n], format, view.digits === "all")}`,
          )
          .join("\n"),
      pick,
      zoom: (from, to) => {
        this.drawn = null;
        change({ from: from?.toFixed(1), to: to?.toFixed(1) });
      },
    });
    this.toggle = button("Table", () => change({ [`${id}.table`]: address.has(`${id}.table`) ? undefined : "open" }), {
      hidden: isTable,
    });
    this.pictures = ["SVG", "PNG"].map(format => button(format, () => this.savePicture(format.toLowerCase())));
    this.context = element("p", { className: "context" });
    this.notes = element("ul", { className: "notes" });
    const actions = element(
      "div",
      {},
      this.toggle,
      ...this.pictures,
      button("CSV", () => this.saveTable()),
    );
    const heading = element("div", { className: "heading" }, element("h2", {}, title), actions);
    const parts = [
      heading,
      element("p", { className: "help" }, help),
      this.context,
      this.plot.node,
      this.table.node,
      this.notes,
    ];
    this.link = button(title, () => this.node.scrollIntoView());
    this.node = element("section", { id, className: isWide ? "wide" : "", ariaLabel: title }, ...parts);
  }

  // The parts of the view that a row names.
  placeOf(row) {
    const named = this.content.columns.map(([name], n) => [name.toLowerCase(), row[n]]);
    return Object.fromEntries(
      named.filter(([key, value]) => (this.kind.picks ?? PICKED).includes(key) && !isBlank(value)),
    );
  }

  // Each part is made again only if something that it depends on has changed.
  build() {
    const key = JSON.stringify(this.kind.uses.map(name => view[name]?.name ?? view[name]));
    if (key !== this.built) [this.content, this.built] = [this.kind.build(view), key];
    return this.content;
  }

  async draw() {
    const content = this.build(),
      { id, isTable } = this.kind;
    this.node.hidden = this.link.hidden = !content;
    if (!content) return;
    const note = className => text => element("li", { className }, text);
    this.context.textContent = `${content.context.replace(/\.$/, "")}.`;
    this.notes.replaceChildren(
      ...content.gaps.map(note("gap")),
      ...(content.marks ?? []).map(text => element("li", { className: "marks", title: DATA.marksLegend }, text)),
      ...distinct(content.notes ?? [])
        .filter(Boolean)
        .map(note("")),
    );
    const isOpen = Boolean(isTable) || address.has(`${id}.table`),
      order = address.get(`${id}.order`) ?? content.order;
    this.toggle.ariaExpanded = String(isOpen);
    this.table.node.hidden = !isOpen;
    const tabled = [this.built, order, view.digits].join();
    if (isOpen && tabled !== this.tabled)
      this.table.show(content.columns, content.rows(), order, view.digits === "all");
    if (isOpen) this.tabled = tabled;
    if (isOpen) this.table.markPicked();
    for (const node of [this.plot.node, ...this.pictures]) node.hidden = !content.chart;
    const frame = { width: this.node.clientWidth, theme: THEMES[darkScheme.matches ? "dark" : "light"] };
    const drawn = [this.built, frame.width, darkScheme.matches].join();
    if (!content.chart || drawn === this.drawn) return;
    await library;
    this.drawn = drawn;
    await this.plot.draw(content.chart(frame), frame);
  }

  async savePicture(format) {
    const { chart, context, gaps, marks = [], notes = [] } = this.build(),
      frame = { width: this.kind.isWide ? 1100 : 720, theme: THEMES.light, isExport: true };
    const caption = [this.kind.title, context, ...gaps, ...marks, ...distinct(notes).filter(Boolean)];
    await library;
    download(this.fileName(format), await imageOf(chart(frame), frame, caption, format));
  }

  // A file travels without the page, so each row also says what it is of.
  saveTable() {
    const { about = {}, columns, rows } = this.build();
    const further = Object.entries(about).filter(([name]) => !columns.some(column => column[0] === name));
    const text = csvOf(
      [...further.map(([name, value]) => [name, typeof value === "string" ? "text" : "figure"]), ...columns],
      rows().map(row => [...further.map(([, value]) => value), ...row]),
    );
    download(this.fileName("csv"), URL.createObjectURL(new Blob([text], { type: "text/csv" })));
  }

  fileName(ending) {
    const parts = Object.entries(this.build().about ?? {}).map(([name, value]) =>
      typeof value === "string" ? shortened([value], 32)[0] : `${name} ${value}`,
    );
    if (this.kind.uses.includes("section") && view.section !== "all") parts.push(view.section);
    const words = parts.map(part =>
      part
        .toLowerCase()
        .match(/[\p{L}\p{N}]+/gu)
        ?.join("-"),
    );
    return `${[`gbias-${this.kind.id}`, ...words].join("_")}.${ending}`;
  }

  get distance() {
    const { top, bottom } = this.node.getBoundingClientRect();
    return Math.max(top - innerHeight, -bottom, 0);
  }
}

// The panels on screen come first, and the rest follow one by one, until the view changes again.
async function refresh() {
  const mine = ++turn,
    main = document.querySelector("main"),
    waiting = [...panels];
  view = readView();
  showControls();
  showLead();
  main.ariaBusy = "true";
  while (waiting.length) {
    const next = waiting.reduce((a, b) => (b.distance < a.distance ? b : a));
    await new Promise(resume => setTimeout(resume));
    if (mine !== turn) return;
    await waiting.splice(waiting.indexOf(next), 1)[0].draw();
  }
  if (mine === turn) main.ariaBusy = "false";
}

// The findings of the chosen run, and its cut at the chosen step and share.
function showLead() {
  const cut = hasSurveys() && stopOf(view)?.leads[view.keep],
    lead = [...(DATA.leads?.[view.run.group] ?? []), ...(cut ? [cut] : [])];
  if (String(lead) === showLead.shown) return;
  showLead.shown = String(lead);
  const paragraphs = lead.map(([claim, detail, aside, panel]) =>
    element(
      "p",
      {},
      ...(claim ? [element("strong", {}, claim)] : []),
      ` ${detail} `,
      ...(panel && byId(panel) ? [button("Show", () => byId(panel).scrollIntoView()), " "] : []),
      element("span", { className: "help" }, aside),
    ),
  );
  byId("lead").replaceChildren(...paragraphs);
}

function showTerms() {
  const isMarked = DATA.tensors.some(tensor => tensor.facts.some(facts => facts.marks));
  byId("theorem").append(...(DATA.verdicts ?? []).map(text => element("p", {}, text)));
  byId("depth-label").textContent = DATA.hasDepth ? "Depth" : "Exponent";
  byId("terms").hidden = !hasRuns();
  byId("orbit-terms").hidden = !DATA.tensors.some(tensor => tensor.section === "orbits");
  byId("mark-terms").textContent = isMarked ? DATA.marksLegend : "";
}

function bindControls() {
  for (const key of MENUS) {
    byId(key).append(...optionsOf(key).map(([name, , text]) => new Option(text, name)));
    // The step that is shown stays, though it was only the last run's default.
    byId(key).oninput = () => change({ [key]: byId(key).value, ...(key === "run" && { step: view.step }) });
  }
  for (const [key, owner] of Object.entries(SLIDERS))
    byId(key).oninput = () => change({ [key]: stepsOf(view[owner])[byId(key).value] });
  byId("keep").oninput = () => change({ keep: byId("keep").value });
  const used = new Set(["digits", ...panels.flatMap(panel => panel.kind.uses)]);
  if (!hasRuns()) used.delete("step");
  for (const key of [...MENUS, ...Object.keys(SLIDERS), "keep"]) byId(key).parentNode.hidden = !used.has(key);
  (narrow.onchange = () => {
    byId("controls").open = !narrow.matches;
  })();
  darkScheme.onchange = onresize = refresh;
  keepClearOfControls();
}

// The controls stay at the top. Opening them, or going to a panel, must not put a heading behind them.
function keepClearOfControls() {
  const form = document.querySelector("form");
  new ResizeObserver(() => {
    document.body.style.setProperty("--controls", `${form.offsetHeight + 8}px`);
  }).observe(form);
  byId("view-shown").onclick = event => {
    const room = () => document.querySelector("main").getBoundingClientRect().top - form.getBoundingClientRect().bottom;
    const before = room();
    event.preventDefault();
    byId("controls").open = !byId("controls").open;
    scrollBy(0, room() - before);
  };
}

async function start() {
  const source = unpack("library").then(response => response.text());
  await loadData();
  panels = PANELS.filter(kind => (kind.when ?? hasRuns)()).map(kind => new Panel(kind));
  document.querySelector("main").append(...panels.map(panel => panel.node));
  document.querySelector("nav").append(...panels.map(panel => panel.link));
  showTerms();
  bindControls();
  library = loadLibrary(source);
  (onhashchange = () => {
    address = new URLSearchParams(location.hash.slice(1));
    refresh();
  })();
}

start();
