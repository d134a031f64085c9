// The flame graph, drawn from the top down. In a diff each frame has a base and a head.

const FRAME_HEIGHT = 22;
const NARROWEST = 0.001; // of the graph's width
const UNLABELLED = 0.012;
const READABLE = 0.02;

function readFrames(text, isDiff) {
  const frames = unpack(text).map(([parent, number, width, ...costs]) => ({
    parentIndex: Number(parent),
    owner: FUNCTIONS[number],
    width: Number(width),
    inclusive: costs.slice(0, costs.length / 2),
    self: costs.slice(costs.length / 2),
    delta: isDiff ? costs[1] - costs[0] : 0n,
    children: [],
  }));
  for (const frame of frames.slice(1)) {
    frame.parent = frames[frame.parentIndex];
    frame.parent.children.push(frame);
  }
  for (const frame of frames) frame.children.sort((a, b) => b.width - a.width);
  return frames;
}

function describeFrame({ owner: { short, place }, inclusive, self, delta, parent }, total, unit) {
  const title = `${place ? `${short} (${place})` : short}${parent ? ", this frame" : ""}`;
  if (inclusive.length === 1) {
    return `${title}: ${count(inclusive[0])} ${unit}, ${share(inclusive[0], total)} of all; self ${count(self[0])}`;
  }
  const sides = `${count(inclusive[0])} → ${count(inclusive[1])} ${unit}`;
  return `${title}: ${sides} (${signed(delta)}); self ${signed(self[1] - self[0])}`;
}

// Returns the graph's element, and functions that bring a search's or a function's frames into view.
function flameGraph(view, { isDiff, unit, onChoose }) {
  const frames = readFrames(view.frames, isDiff);
  const [root] = frames;
  const ownDelta = ({ self }) => magnitude(self.at(-1) - self[0]);
  const greatest = largest(frames.map((frame) => magnitude(frame.delta)));
  const greatestOwn = largest(frames.map(ownDelta));
  const describe = (frame) => describeFrame(frame, root.inclusive[0], unit);
  const canvas = el("div", { class: "flame", role: "group", "aria-label": "Flame graph", keydown: move });
  const frameBox = el("div", { class: "scroll tall" }, canvas);
  const isChosen = (frame) => frame !== root && frame.owner.label === chosen?.label;
  const status = el("p", { class: "status" });
  const reset = el("button", { type: "button", click: () => zoom(root) }, "Reset zoom");
  let zoomed = root;
  let matches = false;
  let chosen;
  let drawn = new Map();

  function look(frame) {
    if (!isDiff) {
      const hash = [...frame.owner.place].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 997, 0);
      return { style: "own", heat: frame.owner.place ? 0.3 + (hash % 8) / 11 : 0.12, label: "" };
    }
    if (!frame.delta) return { style: "same", heat: 0, label: "" };
    // The strongest colour goes to the function that changed, not to its callers.
    const heat = 0.2 + 0.15 * ratio(magnitude(frame.delta), greatest)
      + 0.65 * Math.sqrt(ratio(ownDelta(frame), greatestOwn));
    const [style, arrow] = frame.delta > 0 ? ["grew", "▲"] : ["fell", "▼"];
    return { style, heat, arrow, label: signed(frame.delta) };
  }

  function box(frame, left, width, depth) {
    const { style, heat, arrow, label } = look(frame);
    const tell = () => { status.textContent = describe(frame); };
    const match = matches && (frame !== root && matches(frame.owner) ? "match" : "faded");
    const marks = [match, isChosen(frame) && "chosen", width < UNLABELLED && "narrow"].filter(Boolean);
    const node = el("button", {
      type: "button",
      class: `frame ${style} ${marks.join(" ")}`,
      tabindex: frame === zoomed ? 0 : -1,
      title: describe(frame),
      style: `left:${100 * left}%;width:${100 * width}%;top:${depth * FRAME_HEIGHT}px;--heat:${100 * heat}%`,
      click: () => zoom(frame),
      mouseenter: tell,
      focus: tell,
    }, arrow && el("i", {}, arrow), el("span", {}, frame.owner.short), label && el("i", {}, label));
    drawn.set(frame, node);
  }

  function draw() {
    drawn = new Map();
    const callers = [];
    for (let frame = zoomed.parent; frame; frame = frame.parent) callers.unshift(frame);
    callers.forEach((frame, depth) => box(frame, 0, 1, depth));
    let deepest = 0;
    const waiting = [[zoomed, 0, callers.length]];
    for (const [frame, start, depth] of waiting) {
      box(frame, start, frame === zoomed ? 1 : frame.width / zoomed.width, depth);
      deepest = depth;
      let left = start;
      for (const child of frame.children) {
        if (child.width / zoomed.width >= NARROWEST) waiting.push([child, left, depth + 1]);
        left += child.width / zoomed.width;
      }
    }
    canvas.style.height = `${(deepest + 1) * FRAME_HEIGHT}px`;
    refill(canvas, [...drawn.values()]);
    status.textContent = describe(zoomed);
    reset.disabled = zoomed === root;
  }

  function zoom(frame) {
    zoomed = frame;
    chosen = frame === root ? undefined : frame.owner;
    draw();
    drawn.get(frame).focus();
    onChoose(chosen);
  }

  // Shows the widest of these frames, and zooms only as far as it takes to read it.
  function showWidest(wanted) {
    const widest = frames.slice(1).filter(wanted).reduce((a, b) => (a && a.width >= b.width ? a : b), undefined);
    zoomed = widest ?? root;
    while (zoomed.parent && widest.width / zoomed.parent.width >= READABLE) zoomed = zoomed.parent;
    draw();
    if (widest) status.textContent = describe(widest);
    scrollWithin(frameBox, drawn.get(widest ?? root));
    return widest;
  }

  function move(event) {
    if (event.key === "Escape") return zoom(root);
    const [frame] = [...drawn].find(([, node]) => node === event.target);
    const siblings = (frame.parent?.children ?? []).filter((each) => drawn.has(each));
    const next = {
      ArrowUp: frame.parent,
      ArrowDown: frame.children.find((child) => drawn.has(child)),
      ArrowLeft: siblings[siblings.indexOf(frame) - 1],
      ArrowRight: siblings[siblings.indexOf(frame) + 1],
    }[event.key];
    if (event.key.startsWith("Arrow")) event.preventDefault();
    drawn.get(next)?.focus();
  }

  const swatch = (style, text) => el("span", { class: `swatch ${style}` }, text);
  const leftOut = view.framesLeftOut && ` It leaves out ${plural(view.framesLeftOut, "small frame")} (--all keeps them).`;
  draw();
  return {
    node: el("figure", {},
      el("figcaption", { class: "bar" },
        el("span", { class: "quiet grow" }, view.note, leftOut),
        isDiff && el("span", {}, swatch("grew", "▲ grew"), swatch("fell", "▼ fell"), swatch("same", "same")),
        reset),
      frameBox,
      status),
    owners: frames.slice(1).map((frame) => frame.owner),
    search(test) {
      matches = test;
      const widest = showWidest((frame) => matches && matches(frame.owner));
      drawn.get(widest)?.scrollIntoView({ block: "nearest" });
    },
    chooseMatch: () => canvas.querySelector(".match")?.click(),
    reveal(owner) {
      chosen = owner;
      if (!showWidest(isChosen)) status.textContent = `${owner.short} has no frame in this graph.`;
    },
  };
}
