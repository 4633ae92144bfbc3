const SHORTEST_RANGE_S = 10;
const cards = [...document.querySelectorAll(".occupancy")], inView = new Set();
const places = data.sections.flatMap((section) => section.places.map((place) => ({ section, place })));
const titleOf = ({ section, place }) => (place.zone ? `${section.name} / ${place.zone}` : section.name);
let range = data.period;

// Without an area, a place stays in people.
function measure(...chosen) {
  const isDensity = byId("per-area").checked && chosen.every((place) => place.area);
  return { unit: isDensity ? "people/m²" : "people", of: (place, value) => (value === null ? null : value / (isDensity ? place.area : 1)) };
}

function buckets({ section, place }, values, { of }, isKept = () => true) {
  const edges = data.edges[section.step];
  return values.map((value, at) => [edges[at], edges[at + 1], isKept(at) ? of(place, value) : null]);
}

function drawCard(card) {
  const section = data.sections[card.dataset.section], place = section.places[card.querySelector("input:checked").value];
  const scale = measure(place), lacking = new Set(place.incomplete);
  const line = (label, colour, values, isKept) => ({ label, colour, buckets: buckets({ section, place }, values, scale, isKept) });
  const lines = [line("peak", "#9cc0e4", place.peak), line("mean", "#1a5fa8", place.mean)];
  if (lacking.size) lines.push({ ...line("at least", "#d98e04", place.peak, (at) => lacking.has(at)), isSparse: true });
  const more = { limit: scale.of(place, place.limit), bands: section.faults, marks: section.changes, zoom: setRange };
  drawLines(card.querySelector(".timeline"), { lines, range, unit: scale.unit, ...more });
  drawWeek(card.querySelector(".week"), place.week.map((value) => scale.of(place, value)), scale.unit);
  for (const button of card.querySelectorAll("[data-picture]")) button.firstChild.src = data.pictures[button.dataset.picture];
}

function drawComparison() {
  if (!places.length || byId("compare").hidden) return;
  const sides = ["first", "second"].map((side) => ({ ...places[byId(`${side}-place`).value], day: byId(`${side}-day`).value }));
  const scale = measure(...sides.map(({ place }) => place)), byHour = sides[0].day !== "";
  const lines = sides.map((side, number) => {
    const lacking = new Set(side.place.incomplete);
    const all = buckets(side, side.place.mean, scale, (at) => !lacking.has(at)), midnight = Number(side.day);
    const ofDay = all.map(([start, end, value]) => [wallClock(start) - midnight, wallClock(start) - midnight + end - start, value]);
    const label = titleOf(side) + (byHour ? `, ${dayOf(midnight)}` : "");
    return { label, colour: ["#1a5fa8", "#d9620a"][number], buckets: byHour ? ofDay : all };
  });
  const axis = byHour ? { range: [0, DAY], byHour } : { range, zoom: setRange };
  drawLines(byId("compare").querySelector(".timeline"), { lines, unit: scale.unit, ...axis });
}

function redraw() {
  [byId("from").value, byId("to").value] = range.map((time) => isoOf(wallClock(time)).slice(0, 16));
  listFindings(range);
  drawComparison();
  inView.forEach(drawCard);
}

function setRange(wanted) {
  const [from, to] = wanted.map((time) => clamp(time, ...data.period));
  if (to - from >= SHORTEST_RANGE_S) range = [from, to];
  hideTooltip();
  redraw();
}

const [firstDay, lastDay] = [data.period[0], data.period[1] - 1].map((time) => Math.floor(wallClock(time) / DAY));
const days = Array.from({ length: Math.max(lastDay - firstDay + 1, 0) }, (_, back) => (lastDay - back) * DAY);
["first", "second"].forEach((side, number) => {
  const [place, day, otherDay] = [`${side}-place`, `${side}-day`, number ? "first-day" : "second-day"].map(byId);
  place.append(...places.map((own, at) => new Option(titleOf(own), at)));
  place.selectedIndex = Math.max(0, places.findIndex(({ section }) => section === data.sections[number]));
  day.append(new Option("the time range", ""), ...days.map((midnight) => new Option(dayOf(midnight), midnight)));
  day.addEventListener("change", () => {
    if (!day.value || !otherDay.value) otherDay.value = day.value;
  });
});
byId("compare").addEventListener("change", drawComparison);
byId("per-area-label").hidden = !places.some(({ place }) => place.area);
byId("per-area").addEventListener("change", redraw);
for (const [end, id] of ["from", "to"].entries()) {
  // While a date is being typed it is often not yet the one meant, so it is taken when the field is left.
  const take = () => byId(id).value && setRange(range.with(end, fromWallClock(Date.parse(`${byId(id).value}Z`) / 1000)));
  byId(id).addEventListener("blur", take);
  byId(id).addEventListener("keydown", (event) => event.key === "Enter" && take());
}
for (const id of ["kind", "where"]) byId(id).addEventListener("input", () => listFindings(range));
addEventListener("click", ({ target }) => {
  const button = target.closest("button"), { days, sort, picture } = button?.dataset ?? {};
  if (days) setRange(Number(days) ? [data.period[1] - days * DAY, data.period[1]] : data.period);
  if (picture) showPicture(picture);
  if (sort) Object.assign(listing, { by: sort, sign: listing.by === sort ? -listing.sign : 1 });
  if (button === byId("more")) listing.isWhole = true;
  if (sort || button === byId("more")) listFindings(range);
});

// Charts are drawn as they come into view, so the page is ready at once however many cameras it has.
const watcher = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (isIntersecting) drawCard(target);
    inView[isIntersecting ? "add" : "delete"](target);
  }
}, { rootMargin: "200px" });
for (const card of cards) {
  watcher.observe(card);
  card.addEventListener("change", () => drawCard(card));
}
addEventListener("resize", redraw);
addEventListener("beforeprint", () => {
  listFindings(range, true);
  cards.forEach(drawCard);
});
addEventListener("afterprint", redraw);
redraw();
