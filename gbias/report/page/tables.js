// Tables that sort, and their CSV. A column is [name, kind of FORMATS, explanation], and a row is an array.

const PAGE_ROWS = 25;
const COLLATOR = new Intl.Collator("en", { numeric: true });

// Strings go in as text, never as markup.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const button = (text, onclick, more = {}) => element("button", { type: "button", onclick, ...more }, text);

class Table {
  // `order` is a column's name, after a minus sign for descending. `sort` is told of a new one.
  // `pick` takes a row that was clicked, and `isPicked` says whether the view is at it, or nothing if it cannot be.
  constructor({ sort, pick, isPicked }) {
    Object.assign(this, { sort, pick, isPicked });
    this.filter = element("input", {
      type: "search",
      placeholder: "Filter by name",
      ariaLabel: "Filter the rows by name",
      oninput: () => this.select(0),
    });
    this.position = element("span");
    const turn = pages => () => this.showPage(this.page + pages);
    this.paging = element(
      "div",
      { className: "paging" },
      this.filter,
      button("Previous", turn(-1)),
      button("Next", turn(1)),
      this.position,
    );
    this.table = element("table");
    this.node = element(
      "div",
      { className: "table" },
      this.paging,
      element("div", { className: "scroll", tabIndex: 0 }, this.table),
    );
  }

  show(columns, rows, order, full) {
    const page = order === this.order && rows.length === this.rows?.length ? this.page : 0;
    Object.assign(this, { columns, rows, order, full });
    const descending = order?.startsWith("-"),
      by = columns.findIndex(([name]) => name === order?.replace(/^-/, ""));
    if (by >= 0) {
      const compare = columns[by][1] === "text" ? COLLATOR.compare : (a, b) => a - b;
      rows.sort((a, b) => isBlank(a[by]) - isBlank(b[by]) || (descending ? -1 : 1) * compare(a[by], b[by]) || 0);
    }
    const focusable = () => [...this.table.querySelectorAll("th button, tr[tabindex]")],
      focused = focusable().indexOf(document.activeElement);
    const heads = columns.map(([name, kind, title = ""], n) => {
      const next = (n === by ? !descending : kind !== "text") ? `-${name}` : name;
      const ariaSort = n !== by ? "none" : descending ? "descending" : "ascending";
      return element(
        "th",
        { className: kind, scope: "col", ariaSort },
        button(name, () => this.sort(next), { title }),
      );
    });
    this.body = element("tbody");
    this.table.replaceChildren(element("thead", {}, element("tr", {}, ...heads)), this.body);
    this.paging.hidden = rows.length <= PAGE_ROWS;
    this.select(page);
    focusable()[focused]?.focus({ preventScroll: true });
  }

  select(page) {
    const words = this.paging.hidden ? [] : this.filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    const has = (row, word) => row.some(cell => typeof cell === "string" && cell.toLowerCase().includes(word));
    this.selected = this.rows.filter(row => words.every(word => has(row, word)));
    this.showPage(page);
  }

  showPage(page) {
    const count = this.selected.length;
    this.page = Math.max(Math.min(page, Math.ceil(count / PAGE_ROWS) - 1), 0);
    const start = this.page * PAGE_ROWS,
      rows = this.selected.slice(start, start + PAGE_ROWS);
    const cell = (value, kind) =>
      element("td", { className: kind }, element("span", {}, written(value, kind, this.full)));
    const line = row => {
      const onclick = () => this.pick(row),
        onkeydown = event => event.key === "Enter" && onclick();
      const picking = this.isPicked(row) === undefined ? {} : { tabIndex: 0, onclick, onkeydown };
      return element("tr", { row, ...picking }, ...this.columns.map(([, kind], n) => cell(row[n], kind)));
    };
    this.body.replaceChildren(...rows.map(line));
    this.markPicked();
    this.position.textContent = count
      ? `${whole(start + 1)} to ${whole(start + rows.length)} of ${whole(count)}`
      : "No row matches.";
  }

  markPicked() {
    for (const line of this.body.rows) line.ariaCurrent = this.isPicked(line.row) ? "true" : null;
  }
}

// With every digit. A name that a spreadsheet would take for a formula gets a leading apostrophe.
function csvOf(columns, rows) {
  const quoted = text => `"${(/^\s*[=+\-@]/.test(text) ? `'${text}` : text).replaceAll('"', '""')}"`;
  const cell = (value, kind) =>
    kind === "text" && !isBlank(value) ? quoted(value) : written(value, kind, true).replace(/^\+/, "");
  const lines = rows.map(row => columns.map(([, kind], n) => cell(row[n], kind)).join(","));
  return `${[columns.map(([name]) => quoted(name)).join(","), ...lines].join("\r\n")}\r\n`;
}

function download(name, href) {
  element("a", { download: name, href }).click();
}
