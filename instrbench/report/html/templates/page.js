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
    node.closest(".scroll").scrollTop = 0;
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

// The address is #BENCHMARK, then perhaps &view=N and &function=LABEL. People type a name as it is
// shown, with a bare `%` too, so `names` has both readings.
function readAddress() {
  const [, typed, query] = location.hash.slice(1).match(/^(.*?)((?:&(?:view|function)=.*)?)$/s);
  const decoded = (text) => text?.replace(/(%[0-9a-f]{2})+/gi, (run) => { // %5B or %C3%A9
    const bytes = run.split("%").slice(1).map((digits) => parseInt(digits, 16));
    return new TextDecoder().decode(new Uint8Array(bytes));
  });
  const place = { view: Number(query.match(/^&view=(\d+)/)?.[1] ?? 0), label: decoded(query.match(/&function=(.*)/s)?.[1]) };
  return { names: [decoded(typed), typed], place };
}

// A page in a sandboxed frame, as in a notebook, has no address to write.
function writeAddress(method, name, { view, label } = {}) {
  const parts = [encodeURIComponent(name), view && `view=${view}`, label && `function=${encodeURIComponent(label)}`];
  const hash = `#${parts.filter(Boolean).join("&")}`;
  if (window.top === window && hash !== location.hash) history[method](null, "", hash);
}

// A theme other than the system's is remembered, where the browser lets a file store anything.
function startTheme() {
  const { style } = document.documentElement;
  const stored = (use) => { try { return use(localStorage); } catch { return null; } };
  style.colorScheme = stored((storage) => storage.getItem("instrbench-theme")) ?? "";
  byId("theme").addEventListener("click", () => {
    const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    style.colorScheme = (style.colorScheme || preferred) === "dark" ? "light" : "dark";
    stored((storage) => storage.setItem("instrbench-theme", style.colorScheme === preferred ? "" : style.colorScheme));
  });
}

// Makes Enter and Down in a search field lead to the results.
const leadingTo = (go) => (event) => {
  if (!["Enter", "ArrowDown"].includes(event.key)) return;
  event.preventDefault();
  go();
};

// Wires up the page. `draw(name, data, place)` gives a benchmark's details, opened at the view and
// function of `place`. The result is a function that chooses a benchmark by name.
function startPage(draw) {
  const body = sortable(byId("benchmarks")).tBodies[0];
  const rows = [...body.rows];
  const button = (row) => row.querySelector("button");
  const named = new Map(rows.map((row) => [button(row).textContent, row]));
  const visible = () => [...body.rows].filter((row) => !row.hidden);
  let chosen, tabStop;

  // Tab stops at one row: the chosen one, or else the first that is visible.
  function moveTabStop() {
    if (tabStop) button(tabStop).tabIndex = -1;
    tabStop = chosen && !chosen.hidden ? chosen : visible()[0];
    if (tabStop) button(tabStop).tabIndex = 0;
  }

  function show(row, content) {
    chosen?.removeAttribute("aria-current");
    chosen = row;
    row?.setAttribute("aria-current", "true");
    moveTabStop();
    byId("detail").hidden = false;
    refill(byId("detail"), content);
  }

  function details(row, place = {}) {
    byId("detail").hidden = false; // A plot takes its width from this.
    return draw(button(row).textContent, readData(`detail-${row.dataset.index}`), place);
  }

  function choose(row, method = "pushState") {
    if (!row || row === chosen) return;
    show(row, details(row));
    writeAddress(method, button(row).textContent);
  }

  function search() {
    const { value } = byId("search");
    const left = filterRows(rows, value);
    byId("matches").textContent = value ? `${count(left)} of ${count(rows.length)} match` : "";
    moveTabStop();
  }

  function chooseFromAddress() {
    const { names, place } = readAddress();
    const row = names[0] ? named.get(names.find((name) => named.has(name))) : rows[0];
    if (!row) {
      const message = `This report has no benchmark named “${names[0]}”. Choose one in the table.`;
      return names[0] && show(undefined, remarkList([["error", message]]));
    }
    if (row.hidden) {
      byId("search").value = "";
      search();
    }
    show(row, details(row, place));
    if (!names[0]) writeAddress("replaceState", button(row).textContent);
    scrollWithin(body.closest(".scroll"), row);
  }

  function goTo(row) {
    choose(row);
    if (row) button(row).focus();
  }

  body.addEventListener("click", (event) => choose(event.target.closest("tr")));
  body.addEventListener("keydown", (event) => {
    const list = visible();
    const at = list.indexOf(chosen);
    const next = list[{ ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: list.length - 1 }[event.key]];
    if (!next) return;
    event.preventDefault();
    goTo(next);
  });
  byId("search").addEventListener("input", () => {
    search();
    if (chosen?.hidden) choose(visible()[0], "replaceState");
  });
  byId("search").addEventListener("keydown", leadingTo(() => goTo(visible()[0])));
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("input")) return;
    event.preventDefault();
    byId("search").focus();
  });
  startTheme();
  addEventListener("hashchange", chooseFromAddress);
  chooseFromAddress();
  return (name) => choose(named.get(name));
}

// Line plots in SVG. Lines differ in their dashes and points in their shapes, not only in colour.

const shape = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS(byId("svg").namespaceURI, tag), attributes, children);

const REACH = 24; // How far from a point a click may land.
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
  const place = (point) => [x.at(point.x), point.y === null ? bottom - 7 : y.at(point.y)];
  // Points may lie closer together than a finger is wide, so a click goes to the nearest one.
  function chooseNearest({ clientX, clientY, currentTarget }) {
    const click = new DOMPoint(clientX, clientY).matrixTransform(currentTarget.getScreenCTM().inverse());
    const distance = (point) => Math.hypot(place(point)[0] - click.x, place(point)[1] - click.y);
    const nearest = points.reduce((a, b) => (distance(a) < distance(b) ? a : b));
    if (distance(nearest) < REACH) nearest.activate();
  }
  // A point's ring shows its tooltip, and must not cover the next. Only marked points stop the Tab key.
  const ring = Math.min(8, (right - left) / sizes.length / 2);
  const marker = (line, point) => shape("g", {
    class: "marker",
    role: "button",
    tabindex: point.symbol && 0,
    transform: `translate(${place(point).join(" ")})`,
    keydown: (event) => event.key === "Enter" && point.activate(),
  }, shape("title", {}, point.text), shape("circle", { r: point.symbol ? 10 : ring }),
  shape("path", { d: SYMBOLS[point.symbol ?? "dot"], class: `point ${point.style ?? line.style}`,
    transform: !point.symbol && ring < 4 && `scale(${ring / 4})` }));
  const markers = (line, marked) => line.points.filter((point) => Boolean(point.symbol) === marked).map((point) => marker(line, point));

  const label = `${yTitle} by ${xTitle}`;
  return shape("svg", { class: "plot", viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": label, click: chooseNearest },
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
