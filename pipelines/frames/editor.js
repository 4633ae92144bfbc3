const COLOURS = { zones: ["#00e5ff", "#ffd600", "#76ff03", "#ff4081", "#ff9100", "#b388ff"], exclude: ["#ff5a4f"], roi: ["#9aa7b4"], ground: ["#ff9100"] };
const HELP = "Choose a shape, then drag it or its corners. Drag a side's middle for a new corner; double-click a corner to remove it. Arrow keys move a corner that has the focus. People are counted where their heads are.";
const SLIP_PX = 6, view = byId("view"), undone = [];
const numbers = (points) => points.map((point) => point.map(Number));
let cameras = data.frames.map(readCamera), chosen = null, isDrawing = false, isSaved = true, drag = null;
const current = () => cameras[byId("camera").selectedIndex];

function readCamera({ name, size }) {
  const own = Object.hasOwn(data.file.cameras || {}, name) ? data.file.cameras[name] || {} : {};
  const shapes = [
    ...(own.roi ? [{ kind: "roi", points: own.roi }] : []),
    ...Object.entries(own.exclude || {}).map(([name, points]) => ({ kind: "exclude", name, points })),
    ...Object.entries(own.zones || {}).map(([name, { polygon, ...rest }]) => ({ kind: "zones", name, points: polygon, ...rest })),
    ...(own.ground ? [{ kind: "ground", points: own.ground.pixels, metres: own.ground.metres }] : []),
  ];
  return { name, own, size: (own.size ?? size).map(Number), shapes: shapes.map((shape) => ({ ...shape, points: numbers(shape.points) })) };
}

function writeCamera({ own, size, shapes }) {
  const { roi, exclude, zones, ground, ...rest } = own, written = shapes.length ? { ...rest, size } : rest;
  for (const { kind, name, points, metres, ...more } of shapes) {
    const stated = Object.fromEntries(Object.entries(more).filter(([, value]) => value.trim()));
    if (kind === "roi") written.roi = points;
    if (kind === "ground") written.ground = { pixels: points, metres };
    if (kind === "exclude") written.exclude = { ...written.exclude, [name]: points };
    if (kind === "zones") written.zones = { ...written.zones, [name]: { polygon: points, ...stated } };
  }
  return written;
}

function asYaml(value, indent = "") {
  if (Array.isArray(value)) return `[${value.map((own) => asYaml(own)).join(", ")}]`;
  if (typeof value !== "object") return /^(-?[\w.][\w./-]*)$/.test(value) ? String(value) : JSON.stringify(value);
  return Object.entries(value).map(([key, own]) => {
    const isNested = typeof own === "object" && !Array.isArray(own);
    return `${indent}${asYaml(key)}:${isNested ? `\n${asYaml(own, `${indent}  `)}` : ` ${asYaml(own)}\n`}`;
  }).join("");
}

const fileText = () => asYaml({ ...data.file, cameras: { ...data.file.cameras, ...Object.fromEntries(cameras.map((own) => [own.name, writeCamera(own)])) } });
const hasMetres = ({ metres }) => metres.flat().every((text) => /^-?\d+(\.\d+)?$/.test(text)) && isConvex(numbers(metres));

function squareMetres(shape, { shapes }) {
  if (shape.area_m2?.trim()) return Number(shape.area_m2);
  const ground = shapes.find(({ kind }) => kind === "ground");
  if (ground?.points.length !== 4 || !isConvex(ground.points) || !hasMetres(ground)) return null;
  const corners = shape.points.map(projection(ground.points, numbers(ground.metres)));
  return corners.includes(null) ? Infinity : areaOf(corners);
}

// Only what is sure, as a wrong refusal would lose the work: its box is clear of the region's, or it is in an exclusion.
function isUncounted(points, { shapes }) {
  const span = (corners, axis) => [Math.min, Math.max].map((end) => end(...corners.map((corner) => corner[axis])));
  const isClearOf = (others) => [0, 1].some((axis) => span(points, axis)[1] <= span(others, axis)[0] || span(others, axis)[1] <= span(points, axis)[0]);
  const isWithin = (others) => !cross(points, others) && points.every((point) => isInside(point, others));
  return shapes.some((other) => other.points.length > 2 && { roi: isClearOf, exclude: isWithin }[other.kind]?.(other.points));
}

function mistakeIn(shape, camera) {
  const { kind, name, points, limit = "", area_m2: stated = "" } = shape, area = squareMetres(shape, camera);
  if (kind === "ground" && (points.length < 4 || !isConvex(points))) return "Place four points in order around a convex shape.";
  if (kind === "ground") return hasMetres(shape) ? "" : "Give each point's place on a plan, in metres such as 12.5, in the same order.";
  if (points.length < 3 || !areaOf(points)) return "It needs at least three corners.";
  if (cross(points, points)) return "It crosses itself.";
  if (kind === "roi") return "";
  if (!name.trim() || camera.shapes.some((other) => other !== shape && other.kind === kind && other.name === name)) return "It needs a name of its own.";
  if (kind === "zones" && isUncounted(points, camera)) return "It lies outside what is counted.";
  if ([limit, stated].some((text) => /^[1-9]\d{0,2}\.\d{3}$/.test(text.trim()))) return "Write thousands without a separator.";
  if (stated.trim() && !(area > 0)) return "An area is a number such as 40 or 12.5.";
  if (kind === "zones" && area === Infinity) return "It reaches the horizon of the ground points.";
  if (!/^(\d+(\.\d+)?\s*(\/\s*m[2²])?)?$/.test(limit.trim())) return "A limit is people, as 200, or a density, as 3/m2.";
  return limit.includes("/") && !area ? "A limit per m² needs an area, or ground points." : "";
}

function describe(shape) {
  const area = shape.kind === "exclude" || shape.points.length < 3 ? null : squareMetres(shape, current());
  return area && area < Infinity ? `${area.toFixed(1)} m²` : "";
}

function draw() {
  const { size, shapes } = current(), frame = data.frames[byId("camera").selectedIndex];
  // The file's `size` may have another shape than the frame; the frame's own is shown.
  const stretch = frame.size.map((side, axis) => side / size[axis]), shown = (point) => point.map((value, axis) => value * stretch[axis]);
  view.setAttribute("viewBox", `0 0 ${frame.size.join(" ")}`);
  view.classList.toggle("drawing", isDrawing);
  const pixel = 1 / view.getScreenCTM().a, focused = document.activeElement.dataset?.corner;
  const handle = (point, more) => make("circle", { cx: shown(point)[0], cy: shown(point)[1], r: 6 * pixel, ...more });
  const label = (point, text) => make("text", { x: shown(point)[0], y: shown(point)[1] - 10 * pixel, "font-size": 14 * pixel, "text-anchor": "middle" }, text);
  const groups = shapes.map((shape, number) => {
    const { kind, points } = shape, group = make("g", { class: `${kind} ${number === chosen ? "chosen" : ""}`, color: colourOf(number), "data-shape": number });
    group.append(make("polygon", { points: points.map(shown).join(" ") }));
    if (kind === "ground") group.append(...points.map((point, at) => label(point, "ABCD"[at])));
    else if (points.length) group.append(label([0, 1].map((axis) => points.reduce((sum, point) => sum + point[axis], 0) / points.length), `${shape.name ?? ""} ${describe(shape)}`));
    if (number !== chosen) return group;
    const middles = kind === "ground" || isDrawing ? [] : sidesOf(points).map(([a, b]) => [(a[0] + b[0]) / 2, (a[1] + b[1]) / 2]);
    group.append(...middles.map((point, at) => handle(point, { class: "middle", r: 4 * pixel, "data-after": at })));
    group.append(...points.map((point, at) => handle(point, { tabindex: 0, "data-corner": at, "aria-label": `Corner ${at + 1}` })));
    return group;
  });
  if (view.dataset.camera !== frame.name) view.replaceChildren(make("image", { href: `data:image/jpeg;base64,${frame.jpeg}`, width: frame.size[0], height: frame.size[1], preserveAspectRatio: "none" }));
  view.dataset.camera = frame.name;
  // A finger's events stop if the element that it first touched is removed.
  for (const old of view.querySelectorAll("g")) old.contains(drag?.target) ? old.setAttribute("opacity", 0) : old.remove();
  view.append(...groups.filter((_, number) => number !== chosen), groups[chosen] ?? "");
  if (focused && !drag) view.querySelector(`[data-corner="${focused}"]`)?.focus();
  refresh();
}

function colourOf(number) {
  const colours = COLOURS[current().shapes[number].kind];
  return colours[number % colours.length];
}

function refresh() {
  [...byId("shapes").children].forEach((item, number) => {
    const shape = current().shapes[number], mistake = mistakeIn(shape, current());
    Object.assign(item.querySelector("small"), { textContent: mistake || describe(shape), className: mistake ? "wrong" : "" });
    item.classList.toggle("chosen", number === chosen);
  });
  const faulty = cameras.filter((camera) => camera.shapes.some((shape) => mistakeIn(shape, camera)));
  const drawing = current().shapes[chosen]?.kind === "ground" ? "Click four points at head height whose places on a plan you know." : "Click each corner, then the first again. Enter finishes; with no corners, it gives a rectangle.";
  byId("help").textContent = isDrawing ? drawing : faulty.length ? `To mend before saving: ${faulty.map(({ name }) => name).join(", ")}.` : HELP;
  byId("save").disabled = faulty.length > 0;
  byId("undo").disabled = !undone.length;
  byId("yaml").value = fileText();
}

function list() {
  byId("shapes").replaceChildren(...current().shapes.map((shape, number) => {
    const field = (title, owner, key) => {
      const input = Object.assign(make("input", { name: key }), { value: owner[key] ?? "", onchange: () => input.removeAttribute("data-editing") });
      input.oninput = () => {
        if (!input.hasAttribute("data-editing")) remember();
        input.setAttribute("data-editing", "");
        owner[key] = input.value;
        draw();
      };
      return make("label", {}, `${title} `, input);
    };
    const fields = {
      zones: () => [field("Zone", shape, "name"), field("Limit", shape, "limit"), field("m²", shape, "area_m2")],
      exclude: () => [field("Excluded", shape, "name")],
      roi: () => ["The region that is counted"],
      ground: () => shape.metres.flatMap((point, at) => [field(`${"ABCD"[at]}: east`, point, 0), field("north", point, 1)]),
    }[shape.kind]();
    const remove = Object.assign(make("button", {}, "Remove"), { onclick: () => change(() => (current().shapes.splice(number, 1), (chosen = null), (isDrawing = false))) });
    const item = make("li", { style: `border-color: ${colourOf(number)}` }, ...fields, remove, make("small"));
    item.addEventListener("focusin", () => chosen !== number && (([chosen, isDrawing] = [number, false]), draw()));
    return item;
  }));
  draw();
}

function remember() {
  undone.push(structuredClone({ cameras, chosen, isDrawing, shown: byId("camera").selectedIndex }));
  isSaved = false;
}

function change(action) {
  remember();
  action();
  list();
}

function begin(kind) {
  const { shapes } = current(), stem = kind === "zones" ? "zone" : "excluded", own = { kind, points: [] };
  const free = Array.from({ length: shapes.length + 1 }, (_, at) => `${stem}-${at + 1}`).find((name) => !shapes.some((shape) => shape.name === name));
  if (kind === "ground") own.metres = Array.from({ length: 4 }, () => ["", ""]);
  else if (kind !== "roi") own.name = free;
  current().shapes = [...shapes.filter((shape) => shape.points.length && (own.name || shape.kind !== kind)), own];
  [chosen, isDrawing] = [current().shapes.length - 1, true];
}

function finish() {
  const { size, shapes } = current();
  if (!shapes[chosen].points.length) shapes[chosen].points = [[1, 1], [2, 1], [2, 2], [1, 2]].map((corner) => snapped(corner.map((thirds, axis) => (thirds * size[axis]) / 3)));
  isDrawing = false;
  draw();
}

// To whole pixels, unless the file gives points as shares of the frame.
const rounded = (point) => point.map((value, axis) => Number(value.toFixed(current().size[axis] < 64 ? 4 : 0)));
const snapped = (point) => rounded(point.map((value, axis) => clamp(value, 0, current().size[axis])));

function pointOf({ clientX, clientY }) {
  const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(view.getScreenCTM().inverse());
  return [x, y].map((value, axis) => (value * current().size[axis]) / data.frames[byId("camera").selectedIndex].size[axis]);
}

view.addEventListener("click", (event) => {
  if (!isDrawing) return;
  const { kind, points } = current().shapes[chosen];
  const isAt = (corner) => {
    const { x, y, width, height } = view.querySelector(`[data-corner="${corner}"]`).getBoundingClientRect();
    return Math.hypot(event.clientX - x - width / 2, event.clientY - y - height / 2) < 12;
  };
  if (points.length >= 3 && kind !== "ground" && (isAt(0) || isAt(points.length - 1))) return finish();
  remember();
  points.push(snapped(pointOf(event)));
  kind === "ground" && points.length === 4 ? finish() : draw();
});
let lastPress = {};
view.addEventListener("pointerdown", (event) => {
  const group = event.target.closest("g"), { corner, after } = event.target.dataset;
  if (isDrawing || !group || event.button) return;
  chosen = Number(group.dataset.shape);
  const { kind, points } = current().shapes[chosen];
  const isSecond = corner !== undefined && lastPress.corner === corner && event.timeStamp - lastPress.at < 400;
  lastPress = { corner, at: event.timeStamp };
  if (isSecond && kind !== "ground" && points.length > 3) return change(() => points.splice(corner, 1));
  drag = { target: event.target, corner, after, pressed: event, from: pointOf(event), points: structuredClone(points), hasMoved: false };
  view.setPointerCapture(event.pointerId);
  draw();
});
view.addEventListener("pointermove", (event) => {
  if (!drag) return;
  // A hand slips as it clicks, and a region that changes by one pixel has lost its profile and checks.
  if (!drag.hasMoved && Math.hypot(event.clientX - drag.pressed.clientX, event.clientY - drag.pressed.clientY) < SLIP_PX) return;
  if (!drag.hasMoved) remember();
  drag.hasMoved = true;
  lastPress = {};
  const { corner, after, from, points } = drag, to = pointOf(event), { size, shapes } = current();
  const shift = [0, 1].map((axis) => {
    const values = points.map((point) => point[axis]);
    return clamp(to[axis] - from[axis], Math.min(0, -Math.min(...values)), Math.max(0, size[axis] - Math.max(...values)));
  });
  if (corner) shapes[chosen].points = points.with(corner, snapped(to));
  else if (after) shapes[chosen].points = points.toSpliced(Number(after) + 1, 0, snapped(to));
  else shapes[chosen].points = points.map((point) => rounded(point.map((value, axis) => value + shift[axis])));
  draw();
});
for (const ending of ["pointerup", "pointercancel"]) view.addEventListener(ending, () => drag && ((drag = null), draw()));
addEventListener("keydown", (event) => {
  const step = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key], { corner } = event.target.dataset;
  const { size, shapes } = current(), points = shapes[chosen]?.points, reach = (size[0] < 64 ? size[0] / 1000 : 1) * (event.shiftKey ? 20 : 1);
  if (isDrawing && event.key === "Enter") finish(), view.querySelector("[data-corner]").focus();
  else if (corner && step) change(() => (points[corner] = snapped(points[corner].map((value, axis) => value + step[axis] * reach))));
  else if (corner && event.key === "Delete" && points.length > 3 && shapes[chosen].kind !== "ground") change(() => points.splice(corner, 1));
  else return;
  event.preventDefault();
});
for (const button of document.querySelectorAll("[data-add]")) button.onclick = () => change(() => begin(button.dataset.add));
byId("undo").onclick = () => {
  ({ cameras, chosen, isDrawing, shown: byId("camera").selectedIndex } = undone.pop());
  isSaved = false;
  list();
};
byId("save").onclick = () => {
  download("cameras.yaml", fileText());
  isSaved = true;
};
byId("camera").append(...cameras.map(({ name }) => new Option(name)));
byId("camera").onchange = () => {
  [chosen, isDrawing] = [null, false];
  list();
};
addEventListener("resize", draw);
addEventListener("beforeunload", (event) => isSaved || event.preventDefault());
list();
