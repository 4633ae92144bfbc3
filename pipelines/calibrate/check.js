const { key, frames } = data;
const [view, people, help] = ["view", "people", "help"].map(byId);
const MAX_ZOOM = 16, TAP_PX = 8, MARK_PX = 6, AIM_PX = 6, LONG_AIM_PX = 36;
const picture = new Image();
// Each frame's history, of what was typed and where its marks were. The last entry holds.
const histories = restored() ?? frames.map(() => [{ typed: "", marks: [] }]);
let place = 0, zoom = 1, centre = [0, 0], aim = null, isSaved = true;

const answer = (number = place) => histories[number].at(-1);
const isCounted = (number) => /^\d{1,6}$/.test(answer(number).typed.trim());
const viewSize = () => [view.clientWidth, view.clientHeight];
const pictureSize = () => [picture.naturalWidth, picture.naturalHeight];
const scale = () => zoom * Math.min(...viewSize().map((side, axis) => side / pictureSize()[axis]));
const onScreen = (point) => point.map((value, axis) => (value - centre[axis]) * scale() + viewSize()[axis] / 2);
const inPicture = (point) => point.map((value, axis) => (value - viewSize()[axis] / 2) / scale() + centre[axis]);
const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

function restored() {
  try {
    return JSON.parse(localStorage.getItem(key))?.map((last) => [last]);
  } catch {
    return null; // Some browsers give a local file no storage.
  }
}

function remember() {
  isSaved = false;
  try {
    localStorage.setItem(key, JSON.stringify(frames.map((_, number) => answer(number))));
  } catch {}
  refresh();
}

function record(change) {
  histories[place].push({ ...answer(), ...change });
  remember();
}

function undo() {
  const { marks } = answer();
  if (histories[place].length > 1) histories[place].pop();
  else histories[place] = [{ marks: marks.slice(0, -1), typed: marks.length > 1 ? String(marks.length - 1) : "" }];
  remember();
}

// Marks add to a number that was typed, so a crowd can be estimated and the rest clicked.
function toggleMark(spot) {
  const point = inPicture(spot), { marks, typed } = answer();
  if (!point.every((value, axis) => value >= 0 && value <= pictureSize()[axis])) return;
  const hit = marks.findIndex((mark) => distance(onScreen(mark), spot) <= MARK_PX);
  const total = (isCounted(place) ? Number(typed) : marks.length) + (hit < 0 ? 1 : -1);
  record({ marks: hit < 0 ? [...marks, point] : marks.toSpliced(hit, 1), typed: total > 0 ? String(total) : "" });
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
  if (people.value !== answer().typed) people.value = answer().typed;
  draw();
}

function show(number) {
  if (!people.reportValidity()) return;
  if (number === frames.length) return byId("save").focus();
  place = Math.max(number, 0);
  picture.src = `data:image/jpeg;base64,${frames[place].jpeg}`;
  refresh();
  if (document.activeElement === people) people.select();
}

function save() {
  if (!people.reportValidity()) return;
  const quoted = (text) => `"${text.replaceAll('"', '""')}"`;
  const rows = frames.flatMap(({ image }, number) => (isCounted(number) ? [`${quoted(image)},${Number(answer(number).typed)}`] : []));
  download("counts.csv", ["image,count", ...rows, ""].join("\n"));
  isSaved = true;
  help.textContent = "Saved as counts.csv. Now run: cpnet calibrate --out DIR --counts counts.csv";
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
  if (!before || (pressedAt && distance(pressedAt, spot) < TAP_PX)) return;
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
people.addEventListener("input", () => record({ typed: people.value }));
people.addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  show(place + (event.shiftKey ? -1 : 1));
});
const clicks = { save, undo, in: () => zoomBy(1.5), out: () => zoomBy(1 / 1.5), previous: () => show(place - 1), next: () => show(place + 1) };
for (const [id, action] of Object.entries(clicks)) byId(id).addEventListener("click", action);
addEventListener("beforeunload", (event) => isSaved || event.preventDefault());
new ResizeObserver(draw).observe(view);
show(0);
view.focus();
