// What every page has: elements, exact numbers, sortable tables and the table of benchmarks.

const byId = (id) => document.getElementById(id);
const readData = (id) => JSON.parse(byId(id).textContent);
const unpack = (text) => (text ? text.split(",").map((row) => row.split(" ").map(BigInt)) : []);

const GROUPED = new Intl.NumberFormat("en-US");
const count = (value) => GROUPED.format(value);
const signed = (value) => (value > 0 ? "+" : "") + count(value);
const ratio = (part, whole) => (whole ? Number(part) / Number(whole) : 0);
const share = (part, whole) => `${(100 * ratio(part, whole)).toFixed(1)}%`;
const magnitude = (value) => (value < 0 ? -value : value);
const largest = (values) => values.reduce((a, b) => (b > a ? b : a), 0n);
const plural = (number, noun) => `${count(number)} ${noun}${Number(number) === 1 ? "" : "s"}`;

// Children that are strings become text nodes, so a name can never become markup.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== undefined && value !== false) node.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child) node.append(child);
  return node;
}

const el = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

function refill(node, ...children) {
  node.replaceChildren();
  return fill(node, {}, children);
}

// Scrolls `box`, and never the page, if `node` is not in view there. A table's header covers its top.
function scrollWithin(box, node) {
  if (!node) return;
  const [outer, inner] = [box.getBoundingClientRect(), node.getBoundingClientRect()];
  if (inner.top >= outer.top + inner.height && inner.bottom <= outer.bottom) return;
  box.scrollTop += inner.top - outer.top - outer.height / 3;
}

const remarkList = (remarks) =>
  el("ul", { class: "remarks" }, remarks.map(([kind, text]) =>
    el("li", { class: `remark ${kind.replace(" ", "-")}` }, el("b", {}, kind), " ", el("span", {}, text))));

const numberCell = (value, text = count(value)) =>
  el("td", { class: "number", "data-value": value }, text);

// `columns` are [title, isNumber].
function table(columns, rows) {
  const headers = columns.map(([title, isNumber]) =>
    el("th", { scope: "col", class: isNumber && "number" }, title));
  return el("table", {}, columns.length && el("thead", {}, el("tr", {}, headers)), el("tbody", {}, rows));
}

function sortable(node) {
  const collator = new Intl.Collator("en", { numeric: true });
  const headers = [...node.tHead.rows[0].cells];
  const body = node.tBodies[0];

  function sort(header, column) {
    const isNumber = header.classList.contains("number");
    const was = header.getAttribute("aria-sort");
    const descending = was ? was === "ascending" : isNumber;
    headers.forEach((other) => other.removeAttribute("aria-sort"));
    header.setAttribute("aria-sort", descending ? "descending" : "ascending");
    const keyed = [...body.rows].map((row) => {
      const { dataset: { value }, textContent } = row.cells[column];
      if (value === undefined) return { row, key: isNumber ? null : textContent };
      return { row, key: /^-?\d+$/.test(value) ? BigInt(value) : Number(value) };
    });
    keyed.sort(({ key: a }, { key: b }) => {
      if (a === null || b === null) return (a === null) - (b === null);
      const order = typeof a === "string" ? collator.compare(a, b) : (a > b) - (a < b);
      return descending ? -order : order;
    });
    body.replaceChildren();
    for (const { row } of keyed) body.append(row);
  }

  headers.forEach((header, column) => {
    header.replaceChildren(el("button", { type: "button" }, header.textContent));
    header.addEventListener("click", () => sort(header, column));
  });
  return node;
}

// Hides the rows that lack a word of `query`, and returns how many are left.
function filterRows(rows, query) {
  const words = query.toLowerCase().split(/\s+/);
  for (const row of rows) {
    const cells = [...row.cells].filter((cell) => !cell.classList.contains("number"));
    const text = cells.map((cell) => cell.textContent).join(" ").toLowerCase();
    row.hidden = !words.every((word) => text.includes(word));
  }
  return rows.filter((row) => !row.hidden).length;
}

// The names that the address may mean. People type them as they are shown, with a bare `%` too.
function namesInAddress() {
  const typed = location.hash.slice(1);
  const decoded = typed.replace(/(%[0-9a-f]{2})+/gi, (run) => { // %5B or %C3%A9
    const bytes = run.split("%").slice(1).map((digits) => parseInt(digits, 16));
    return new TextDecoder().decode(new Uint8Array(bytes));
  });
  return [decoded, typed];
}

// Wires up the page. `draw(name, data)` gives a benchmark's details; the result chooses one by name.
function startPage(draw) {
  const body = sortable(byId("benchmarks")).tBodies[0];
  const rows = [...body.rows];
  const button = (row) => row.querySelector("button");
  const named = new Map(rows.map((row) => [button(row).textContent, row]));
  const visible = () => [...body.rows].filter((row) => !row.hidden);
  let chosen;

  function show(row, content) {
    if (chosen) {
      chosen.removeAttribute("aria-current");
      button(chosen).tabIndex = -1;
    }
    chosen = row;
    row?.setAttribute("aria-current", "true");
    if (rows.length) button(row ?? rows[0]).tabIndex = 0;
    byId("detail").hidden = false;
    refill(byId("detail"), row ? draw(button(row).textContent, readData(`detail-${row.dataset.index}`)) : content);
  }

  // A page in a sandboxed frame, as in a notebook, has no address to keep the name in.
  function remember(row, method) {
    if (window.top === window) history[method](null, "", `#${encodeURIComponent(button(row).textContent)}`);
  }

  function choose(row) {
    if (!row || row === chosen) return;
    show(row);
    remember(row, "pushState");
  }

  function search() {
    const { value } = byId("search");
    const left = filterRows(rows, value);
    byId("matches").textContent = value ? `${count(left)} of ${count(rows.length)} match` : "";
  }

  function chooseFromAddress() {
    const names = namesInAddress();
    const row = names[0] ? named.get(names.find((name) => named.has(name))) : rows[0];
    if (!row) {
      const message = `This report has no benchmark named “${names[0]}”. Choose one in the table.`;
      return names[0] && show(undefined, remarkList([["error", message]]));
    }
    if (row.hidden) {
      byId("search").value = "";
      search();
    }
    if (row !== chosen) show(row);
    if (!names[0]) remember(row, "replaceState");
    scrollWithin(body.closest(".scroll"), row);
  }

  body.addEventListener("click", (event) => choose(event.target.closest("tr")));
  body.addEventListener("keydown", (event) => {
    const list = visible();
    const at = list.indexOf(chosen);
    const next = list[{ ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: list.length - 1 }[event.key]];
    if (!next) return;
    event.preventDefault();
    choose(next);
    button(next).focus();
  });
  byId("search").addEventListener("input", () => {
    search();
    if (chosen?.hidden) choose(visible()[0]);
  });
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("input")) return;
    event.preventDefault();
    byId("search").focus();
  });
  byId("theme").addEventListener("click", () => {
    const { style } = document.documentElement;
    const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    style.colorScheme = (style.colorScheme || preferred) === "dark" ? "light" : "dark";
  });
  addEventListener("hashchange", chooseFromAddress);
  chooseFromAddress();
  return (name) => choose(named.get(name));
}
