// What every page has: elements, exact numbers, sortable tables, the benchmarks and plots.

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

// Line plots in SVG. Lines differ in their dashes and points in their shapes, not only in colour.

const shape = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS(byId("svg").namespaceURI, tag), attributes, children);

const SYMBOLS = {
  dot: "M-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0 -7 0",
  up: "M0 -8L8 6H-8Z",
  down: "M0 8L8 -6H-8Z",
  diamond: "M0 -8L8 0L0 8L-8 0Z",
  cross: "M-5 -5L5 5M5 -5L-5 5",
  dash: "M-5 0H5",
};

const legendKey = (path, style, text) =>
  el("span", {}, shape("svg", { class: "key", viewBox: "-12 -9 24 18", "aria-hidden": "true" },
    shape("path", { d: path, class: style })), text);

function linearTicks(low, high, wanted) {
  const rough = (high - low) / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(high < 5 ? 0 : 1, power * [1, 2, 5, 10].find((factor) => factor * power >= rough));
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step + 0);
}

function logTicks(low, high) {
  if (high < 5 * low) return linearTicks(low, high, 4);
  const [first, last] = [Math.floor(Math.log10(low)), Math.ceil(Math.log10(high))];
  const factors = last - first > 3 ? [1] : [1, 2, 5];
  const ticks = [];
  for (let power = first; power <= last; power += Math.ceil((last - first) / 7)) {
    ticks.push(...factors.map((factor) => factor * 10 ** power));
  }
  return ticks.filter((tick) => low <= tick && tick <= high);
}

const extent = (values) => [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];

// Maps values to pixels. It spans at least `leastSpan` of the largest, so that a wobble looks flat.
function axis(values, from, to, { log = false, margin = 0, leastSpan = 0 } = {}) {
  const [least, most] = extent(values);
  const [warp, unwarp] = log ? [Math.log, Math.exp] : [(v) => v, (v) => v];
  const span = warp(most) - warp(least);
  const wanted = log ? leastSpan : leastSpan * Math.abs(most);
  const room = Math.max(span * margin, (wanted - span) / 2) || (span ? 0 : 1);
  const [low, high] = [warp(least) - room, warp(most) + room];
  return {
    at: (value) => from + ((warp(value) - low) / (high - low)) * (to - from),
    ticks: log ? logTicks(unwarp(low), unwarp(high)) : linearTicks(low, high, 5).filter((tick) => tick >= Math.min(least, 0)),
  };
}

// Short labels such as 1.2M, with as many digits as tell the ticks apart.
function tickLabels(ticks) {
  for (let digits = 3; ; digits++) {
    const format = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: digits });
    const labels = ticks.map((tick) => format.format(tick));
    if (new Set(labels).size === ticks.length || digits === 17) return labels;
  }
}

// `lines` are {style, points, bare}; a point is {x, y, text, symbol, style, gap, activate}. One without
// a `y` sits on the axis, and `gap` breaks the line before it. `rules` are {x, label, text}.
function plot({ width, height, lines, rules = [], xTicks, xTitle, yTitle, allowLog, leastSpan }) {
  const points = lines.flatMap((line) => line.points);
  const values = points.map((point) => point.y).filter((y) => y !== null);
  const [top, bottom, right] = [26, height - 38, width - 22];
  const sizes = xTicks.map(([value]) => value);
  const [least, most] = extent(sizes);
  // Both axes are logarithmic or neither is: with one alone, a straight line would bend.
  const log = allowLog && least > 0 && most >= 2.5 * least && values.every((value) => value > 0);
  const y = axis(values.length ? values : [0], bottom, top, { log, margin: 0.08, leastSpan });
  const yLabels = tickLabels(y.ticks);
  const left = 16 + 7 * Math.max(3, ...yLabels.map((label) => label.length));
  const x = axis(sizes, left + 14, right, { log });
  const text = (px, py, anchor, words) => shape("text", { x: px, y: py, "text-anchor": anchor }, words);
  const scaled = (title) => (log ? `${title} (log scale)` : title);

  let free = -Infinity;
  const xLabels = xTicks.map(([value, label]) => {
    const half = 3.6 * label.length + 5;
    if (x.at(value) - half < free) return null;
    free = x.at(value) + half;
    return text(Math.min(x.at(value), width - half + 5), bottom + 16, "middle", label);
  });
  const path = (line) => line.points.filter((point) => point.y !== null)
    .map((point, i) => `${i && !point.gap ? "L" : "M"}${x.at(point.x)} ${y.at(point.y)}`).join("");
  // The ring makes a point large enough for a finger. Only marked points stop the Tab key.
  const marker = (line, point) => shape("g", {
    class: "marker",
    role: "button",
    tabindex: point.symbol && 0,
    transform: `translate(${x.at(point.x)} ${point.y === null ? bottom - 7 : y.at(point.y)})`,
    click: point.activate,
    keydown: (event) => event.key === "Enter" && point.activate(),
  }, shape("title", {}, point.text), shape("circle", { r: point.symbol ? 14 : 8 }),
  shape("path", { d: SYMBOLS[point.symbol ?? "dot"], class: `point ${point.style ?? line.style}` }));
  const markers = (line, marked) => line.points.filter((point) => Boolean(point.symbol) === marked).map((point) => marker(line, point));

  return shape("svg", { class: "plot", viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": `${yTitle} by ${xTitle}` },
    y.ticks.map((tick, i) => [
      shape("path", { class: "gridline", d: `M${left} ${y.at(tick)}H${right}` }),
      text(left - 6, y.at(tick) + 4, "end", yLabels[i]),
    ]),
    shape("path", { class: "axis", d: `M${left} ${top}V${bottom}H${right}` }),
    xLabels,
    text(4, 12, "start", scaled(yTitle)),
    text((left + right) / 2, height - 4, "middle", scaled(xTitle)),
    rules.map((rule) => shape("g", {}, shape("title", {}, rule.text),
      shape("path", { class: "rule", d: `M${x.at(rule.x)} ${top}V${bottom}` }),
      rules.length < 6 && text(x.at(rule.x), top - 3, "middle", rule.label))),
    lines.map((line) => shape("path", { class: `line ${line.style}`, d: path(line) })),
    lines.map((line) => !line.bare && [...markers(line, false), ...markers(line, true)]));
}
