const { frames } = data;
const [view, people, help] = ["view", "people", "help"].map(byId);
const MAX_ZOOM = 16, TAP_PX = 8, SLIP_PX = 24, MARK_PX = 6, AIM_PX = 6, LONG_AIM_PX = 36;
// In the picture's pixels. No two heads are closer, so a click any further from a mark is another person.
const SAME_HEAD_PX = 3, DOUBLE_CLICK_MS = 400;
const NOTHING = { typed: "", marks: [] };
const picture = new Image();
// Each frame is stored by itself, so that other tabs and later pages share the work and never overwrite it.
const keys = frames.map(({ image, shown }) => `cpnet check ${shown} ${image}`);
// Each frame's history, of what was typed and where its marks were. The last entry holds.
const histories = keys.map((key) => [restored(key) ?? NOTHING]);
let place = 0, zoom = 1, centre = [0, 0], aim = null, isSaved = true, isTyping = false, markedAt = -Infinity;

const answer = (number = place) => histories[number].at(-1);
const isCounted = (number) => /^\d{1,6}$/.test(answer(number).typed.trim());
const viewSize = () => [view.clientWidth, view.clientHeight];
const pictureSize = () => [picture.naturalWidth, picture.naturalHeight];
const scale = () => zoom * Math.min(...viewSize().map((side, axis) => side / pictureSize()[axis]));
const onScreen = (point) => point.map((value, axis) => (value - centre[axis]) * scale() + viewSize()[axis] / 2);
const inPicture = (point) => point.map((value, axis) => (value - viewSize()[axis] / 2) / scale() + centre[axis]);
const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

function restored(key) {
  try {
    return JSON.parse(localStorage.getItem(key));
  } catch {
    return null; // Some browsers give a local file no storage.
  }
}

function remember() {
  isSaved = isTyping = false;
  try {
    localStorage.setItem(keys[place], JSON.stringify(answer()));
  } catch {}
  refresh();
}

function record(changed) {
  histories[place].push(changed);
  remember();
}

// A number is one step to undo, however many digits it has.
function type() {
  const changed = { ...answer(), typed: people.value };
  if (isTyping) histories[place].pop();
  record(changed);
  isTyping = true;
}

// Marks add to a number that was typed, so a crowd can be estimated and the rest clicked.
function withMarks(marks) {
  const before = answer(), total = marks.length + (isCounted(place) ? Number(before.typed) - before.marks.length : 0);
  return { marks, typed: total > 0 ? String(total) : "" };
}

function undo() {
  const { marks } = answer();
  if (histories[place].length > 1) histories[place].pop();
  else histories[place] = [marks.length ? withMarks(marks.slice(0, -1)) : NOTHING];
  remember();
}

function toggleMark(spot) {
  const point = inPicture(spot), { marks } = answer();
  if (!point.every((value, axis) => value >= 0 && value <= pictureSize()[axis])) return;
  const hit = marks.findLastIndex((mark) => distance(mark, point) < Math.min(SAME_HEAD_PX, (MARK_PX - 1) / scale()));
  if (hit >= 0 && hit === marks.length - 1 && performance.now() - markedAt < DOUBLE_CLICK_MS) return;
  markedAt = performance.now();
  record(withMarks(hit < 0 ? [...marks, point] : marks.toSpliced(hit, 1)));
}

function zoomAt(spot, factor) {
  const held = inPicture(spot);
  zoom = clamp(zoom * factor, 1, MAX_ZOOM);
  centre = centre.map((value, axis) => value + held[axis] - inPicture(spot)[axis]);
  draw();
}

const zoomBy = (factor) => zoomAt(aim ? onScreen(aim) : viewSize().map((side) => side / 2), factor);

function draw() {
  if (!picture.complete || !picture.naturalWidth) return;
  centre = centre.map((value, axis) => {
    const half = Math.min(viewSize()[axis] / scale(), pictureSize()[axis]) / 2;
    return clamp(value, half, pictureSize()[axis] - half);
  });
  [view.width, view.height] = viewSize().map((side) => side * devicePixelRatio);
  const pen = view.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.drawImage(picture, ...onScreen([0, 0]), ...pictureSize().map((side) => side * scale()));
  const ring = (point, radius, colour) => {
    pen.beginPath();
    pen.arc(...onScreen(point), radius, 0, 2 * Math.PI);
    for ([pen.strokeStyle, pen.lineWidth] of [["black", 4], [colour, 2]]) pen.stroke();
  };
  for (const mark of answer().marks) ring(mark, MARK_PX - 1, "#ffd600");
  if (aim) ring(aim, 2 * MARK_PX, "#00e5ff");
}

function refresh() {
  const done = frames.filter((_, number) => isCounted(number)).length;
  byId("title").textContent = `Frame ${place + 1} of ${frames.length}`;
  byId("caption").textContent = frames[place].caption;
  byId("save").textContent = `Save ${done} count${done === 1 ? "" : "s"}`;
  byId("save").disabled = !done;
  byId("previous").disabled = place === 0;
  byId("next").disabled = place === frames.length - 1;
  const { typed, marks } = answer();
  byId("marked").textContent = marks.length && Number(typed) !== marks.length ? `with ${marks.length} marked` : "";
  if (people.value !== typed) people.value = typed;
  draw();
}

function show(number) {
  if (!people.reportValidity()) return;
  if (number === frames.length) return byId("save").focus();
  [place, isTyping] = [Math.max(number, 0), false];
  picture.src = `data:image/jpeg;base64,${frames[place].jpeg}`;
  refresh();
  if (document.activeElement === people) people.select();
}

function save() {
  if (!people.reportValidity()) return;
  const quoted = (text) => `"${text.replaceAll('"', '""')}"`;
  const rows = frames.map(({ image, shown }, number) => `${quoted(image)},${Number(answer(number).typed)},${shown}`);
  // Under one name, a browser would keep the first file and number the later ones.
  const name = `counts-${new Date().toLocaleString("sv").replace(" ", "-").replaceAll(":", "")}.csv`;
  download(name, ["image,count,shown", ...rows.filter((_, number) => isCounted(number)), ""].join("\n"));
  isSaved = true;
  help.textContent = `Saved. Now run: cpnet calibrate --out DIR --counts ${name}`;
}

picture.addEventListener("load", () => {
  [zoom, centre, aim] = [1, pictureSize().map((side) => side / 2), null];
  draw();
});

// One pointer that stays put marks, one that moves drags, and two pinch.
const pointers = new Map();
let pressedAt = null;
const spotOf = (event) => [event.offsetX, event.offsetY];
view.addEventListener("pointerdown", (event) => {
  if (event.button) return;
  view.setPointerCapture(event.pointerId);
  pointers.set(event.pointerId, spotOf(event));
  pressedAt = pointers.size === 1 ? spotOf(event) : null;
  aim = null;
});
view.addEventListener("pointermove", (event) => {
  const before = pointers.get(event.pointerId), spot = spotOf(event);
  if (!before || (pressedAt && distance(pressedAt, spot) < (zoom > 1 ? TAP_PX : SLIP_PX))) return;
  pressedAt = null;
  const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
  pointers.set(event.pointerId, spot);
  if (other) return zoomAt(other, distance(spot, other) / (distance(before, other) || 1));
  centre = centre.map((value, axis) => value - (spot[axis] - before[axis]) / scale());
  draw();
});
view.addEventListener("pointerup", (event) => {
  if (pointers.delete(event.pointerId) && pressedAt) toggleMark(pressedAt);
});
view.addEventListener("pointercancel", (event) => pointers.delete(event.pointerId));
view.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoomAt(spotOf(event), event.deltaY < 0 ? 1.25 : 0.8);
}, { passive: false });

function moveAim(step, reach) {
  aim = (aim ?? centre).map((value, axis) => clamp(value + (step[axis] * reach) / scale(), 0, pictureSize()[axis]));
  if (onScreen(aim).some((value, axis) => value < 0 || value > viewSize()[axis])) centre = aim;
  draw();
}

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
view.addEventListener("keydown", (event) => {
  if (event.altKey || ((event.ctrlKey || event.metaKey) && event.key !== "z")) return;
  if (/^\d$/.test(event.key)) return people.focus(), people.select();
  const actions = {
    " ": () => toggleMark(onScreen((aim ??= centre))),
    "+": () => zoomBy(1.5), "=": () => zoomBy(1.5), "-": () => zoomBy(1 / 1.5),
    z: undo, Z: undo, Backspace: undo,
    Enter: () => show(place + (event.shiftKey ? -1 : 1)),
  };
  if (event.key in ARROWS) moveAim(ARROWS[event.key], event.shiftKey ? LONG_AIM_PX : AIM_PX);
  else if (event.key in actions) actions[event.key]();
  else return;
  event.preventDefault();
});
people.addEventListener("input", type);
people.addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  show(place + (event.shiftKey ? -1 : 1));
});
const clicks = { save, undo, in: () => zoomBy(1.5), out: () => zoomBy(1 / 1.5), previous: () => show(place - 1), next: () => show(place + 1) };
for (const [id, action] of Object.entries(clicks)) {
  byId(id).addEventListener("click", (event) => {
    action();
    // Or Enter would press the button again, and digits would go nowhere.
    if (event.detail && people.checkValidity()) view.focus();
  });
}
addEventListener("storage", ({ key }) => {
  if (keys.includes(key)) histories[keys.indexOf(key)] = [restored(key) ?? NOTHING];
  isTyping = false;
  refresh();
});
addEventListener("beforeunload", (event) => isSaved || event.preventDefault());
new ResizeObserver(draw).observe(view);
show(0);
view.focus();
