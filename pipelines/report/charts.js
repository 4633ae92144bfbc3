// Charts are laid out in true time, so the hour that comes twice in autumn is drawn twice.
const DAY = 86400;
const WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const MARGIN = { left: 42, right: 8, top: 22, bottom: 34 };
const TICK_STEPS = [1, 10, 60, 300, 900, 3600, 3 * 3600, 6 * 3600, 12 * 3600, ...[1, 2, 7, 14, 30, 90, 365].map((days) => days * DAY)];
const tooltip = byId("tooltip");

const offsetAt = (time) => data.offsets.findLast(([from]) => from <= time) ?? data.offsets[0];
const wallClock = (time) => time + offsetAt(time)[1];
const fromWallClock = (wall) => wall - offsetAt(wall - offsetAt(wall)[1])[1];
const isoOf = (wall) => new Date(wall * 1000).toISOString();
const DAY_FORMAT = new Intl.DateTimeFormat("en-GB", { timeZone: "UTC", weekday: "short", day: "numeric", month: "short" });
const spansYears = new Set(data.period.map((time) => isoOf(wallClock(time)).slice(0, 4))).size > 1;
const dayOf = (wall) => DAY_FORMAT.format(wall * 1000).replace(",", "") + (spansYears ? ` ${isoOf(wall).slice(0, 4)}` : "");
const hourOf = (wall, seconds = false) => isoOf(wall).slice(11, seconds ? 19 : 16);
const momentOf = (time, seconds) => `${dayOf(wallClock(time))} ${hourOf(wallClock(time), seconds)} ${offsetAt(time)[2]}`;
const figure = (value) => (value === null ? "no data" : String(Number(value.toFixed(value < 10 ? 2 : 1))));

function tickStep([from, to], width) {
  return TICK_STEPS.find((step) => (to - from) / step <= width / 85) ?? TICK_STEPS.at(-1);
}

function timeTicks(range, width) {
  const step = tickStep(range, width), ticks = [];
  data.offsets.forEach(([start, offset, name], place) => {
    const end = Math.min(range[1], (data.offsets[place + 1]?.[0] ?? Infinity) - 1);
    for (let wall = Math.ceil((Math.max(start, range[0]) + offset) / step) * step; wall - offset <= end; wall += step) {
      const hour = hourOf(wall, step < 60) + (data.offsets.length > 1 ? ` ${name}` : "");
      ticks.push([wall - offset, ...(step >= DAY ? [dayOf(wall)] : [hour, wall % DAY && ticks.length ? "" : dayOf(wall)])]);
    }
  });
  return ticks;
}

function hourTicks(range, width) {
  const step = tickStep(range, width);
  return Array.from({ length: DAY / step }, (_, place) => [place * step, hourOf(place * step)]);
}

function showTooltip(text, x, y) {
  Object.assign(tooltip, { textContent: text, hidden: false });
  tooltip.style.left = `${clamp(x - tooltip.offsetWidth / 2, 0, innerWidth - tooltip.offsetWidth)}px`;
  tooltip.style.top = `${Math.max(0, y - tooltip.offsetHeight)}px`;
}
const hideTooltip = () => (tooltip.hidden = true);
addEventListener("scroll", hideTooltip, { passive: true });
addEventListener("pointerdown", hideTooltip, true);

// `at` turns a spot on the element into a position, `step` moves a position by a key, and `read` describes it.
function makeReadable(element, { at, step, read }) {
  let position = null;
  const show = (next) => {
    const { left, top } = element.getBoundingClientRect(), [text, x] = read((position = next));
    showTooltip(text, left + x, top + MARGIN.top);
  };
  const follow = (event) => {
    const { left, top } = element.getBoundingClientRect();
    show(at(event.clientX - left, event.clientY - top));
  };
  Object.assign(element, { tabIndex: 0, role: "img", onpointermove: follow, onpointerdown: follow, onblur: hideTooltip, onpointercancel: hideTooltip });
  element.onpointerleave = (event) => event.pointerType === "mouse" && hideTooltip();
  element.onkeydown = (event) => {
    const next = event.ctrlKey || event.metaKey || event.altKey ? undefined : step(position, event.key);
    if (next === undefined) return;
    event.preventDefault();
    show(next);
  };
}

// A line is { label, colour, buckets: [[start, end, value]] }. Each bucket is a level, so a lone one shows and a gap stays one.
function drawLines(element, { lines, range, limit = null, bands = [], marks = [], unit, byHour = false, zoom }) {
  const width = element.clientWidth, height = 230, [from, to] = [range[0], Math.max(range[1], range[0] + 1)];
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const shown = lines.map((line) => line.buckets.filter(([start, end]) => end > from && start < to));
  const most = 1.05 * (shown.flat().reduce((top, [, , value]) => Math.max(top, value), limit) || 1);
  const x = (time) => MARGIN.left + ((clamp(time, from, to) - from) / (to - from)) * (right - MARGIN.left);
  const y = (value) => bottom - (value / most) * (bottom - MARGIN.top);
  const timeAt = (across) => clamp(from + ((across - MARGIN.left) / (right - MARGIN.left)) * (to - from), from, to - 0.001);
  const rule = (x1, y1, x2, y2, stroke, dash = "none") => make("line", { x1, y1, x2, y2, stroke, "stroke-dasharray": dash });
  const shade = (left, across, fill) => make("rect", { x: left, y: MARGIN.top, width: across, height: bottom - MARGIN.top, fill });
  const svg = make("svg", { viewBox: `0 0 ${width} ${height}` });
  const rise = [1, 2, 5, 10].map((digit) => digit * 10 ** Math.floor(Math.log10(most / 5))).find((own) => most / own <= 5);
  for (let value = 0; value <= most; value += rise) {
    svg.append(rule(MARGIN.left, y(value), right, y(value), "#e6ebf0"), make("text", { x: MARGIN.left - 5, y: y(value) + 4, "text-anchor": "end" }, figure(value)));
  }
  for (const [time, ...labels] of (byHour ? hourTicks : timeTicks)([from, to], width)) {
    svg.append(rule(x(time), bottom, x(time), bottom + 4, "#9aa7b4"));
    svg.append(...labels.map((label, row) => make("text", { x: Math.min(x(time), width - 30), y: bottom + 16 + 13 * row, "text-anchor": "middle" }, label)));
  }
  shown.forEach((buckets, place) => {
    const joins = (at) => at > 0 && buckets[at - 1][2] !== null && buckets[at - 1][1] === buckets[at][0];
    const d = buckets.map(([start, end, value], at) => (value === null ? "" : `${joins(at) ? "L" : "M"}${x(start).toFixed(1)} ${y(value).toFixed(1)}H${x(end).toFixed(1)}`));
    svg.append(make("path", { d: d.join(""), stroke: lines[place].colour, "data-line": lines[place].label }));
  });
  // However brief, a fault is at least two pixels wide, and lies over the lines.
  for (const [start, end] of bands.filter(([start, end]) => end > from && start < to)) {
    svg.append(make("g", { class: "fault" }, shade(x(start), Math.max(2, x(end) - x(start)), "#d98e0466")));
  }
  for (const time of marks.filter((time) => time > from && time < to)) {
    svg.append(make("g", { class: "change" }, rule(x(time), MARGIN.top, x(time), bottom, "#6b4fa0", "2 3")));
  }
  if (limit !== null) svg.append(rule(MARGIN.left, y(limit), right, y(limit), "#b3261e", "6 4"));
  const legend = [...lines, ...(limit === null ? [] : [{ label: "limit", colour: "#b3261e" }]), ...(marks.length ? [{ label: "model or profile changed", colour: "#6b4fa0" }] : [])];
  const selection = shade(0, 0, "#1a5fa833"), cursor = shade(0, 0, "#1c2733");
  svg.append(selection, cursor);
  element.replaceChildren(make("div", { class: "legend" }, unit, ...legend.map(({ label, colour }) => make("span", { style: `border-color: ${colour}` }, label))), svg);
  element.ariaLabel = `A chart of ${lines.map((line) => line.label).join(" and ")}`;

  const bucketAt = (buckets, time) => buckets.find(([start, end]) => start <= time && time < end);
  const around = (time, share) => zoom?.([time - (time - from) * share, time + (to - time) * share]);
  makeReadable(element, {
    at: timeAt,
    step(time, key) {
      const [start, end] = bucketAt(shown[0], time ?? from) ?? [from, from];
      const zooms = { "+": () => around(time ?? (from + to) / 2, 0.5), "-": () => around((from + to) / 2, 2), Escape: () => zoom?.(data.period) };
      if (key in zooms) return void zooms[key]();
      const next = { ArrowRight: time === null ? from : end, ArrowLeft: start - 0.001, Home: from, End: to }[key];
      return next === undefined ? next : clamp(next, from, to - 0.001);
    },
    read(time) {
      const [start, end] = bucketAt(shown[0], time) ?? [time, time];
      const values = lines.flatMap(({ label, isSparse }, place) => {
        const value = bucketAt(shown[place], time)?.[2] ?? null;
        return value === null && isSparse ? [] : [`${label}: ${figure(value)}`];
      });
      const faults = bands.filter(([since, until]) => since < end && until > start).map(([, , kind]) => kind);
      cursor.setAttribute("x", x(time));
      cursor.setAttribute("width", 0.5);
      return [[byHour ? hourOf(start) : momentOf(start, end - start < 60), ...values, ...new Set(faults)].join("\n"), x(time)];
    },
  });
  if (!zoom) return;
  let pressed = null;
  const across = (event) => event.clientX - element.getBoundingClientRect().left;
  element.onmousedown = (event) => (pressed = across(event));
  element.onmousemove = (event) => {
    if (!event.buttons) pressed = null;
    selection.setAttribute("x", Math.min(pressed, across(event)));
    selection.setAttribute("width", pressed === null ? 0 : Math.abs(across(event) - pressed));
  };
  element.onmouseup = (event) => {
    if (pressed !== null && Math.abs(across(event) - pressed) > 5) zoom([pressed, across(event)].map(timeAt).sort((a, b) => a - b));
    pressed = null;
  };
  element.ondblclick = () => zoom(data.period);
}

function drawWeek(element, values, unit) {
  const width = element.clientWidth, height = 230, most = Math.max(...values) || 1;
  const [across, down] = [(width - MARGIN.left) / 24, (height - MARGIN.top - MARGIN.bottom) / 7];
  const x = (hour) => MARGIN.left + (hour % 24) * across, y = (hour) => MARGIN.top + Math.floor(hour / 24) * down;
  const cells = values.map((value, hour) => make("rect", {
    x: x(hour), y: y(hour), width: across - 1, height: down - 1, fill: value === null ? "#f4f6f8" : `color-mix(in oklab, #12457c ${(100 * value) / most}%, #d9e8f7)`,
  }));
  const days = WEEKDAYS.map((day, place) => make("text", { x: 4, y: y(24 * place) + down / 2 + 4 }, day));
  const hours = [0, 3, 6, 9, 12, 15, 18, 21].map((hour) => make("text", { x: x(hour), y: y(168) + 14 }, String(hour)));
  const scale = make("text", { x: MARGIN.left, y: 14 }, `darkest: ${figure(Math.max(...values))} ${unit}`);
  element.replaceChildren(make("svg", { viewBox: `0 0 ${width} ${height}` }, ...cells, ...days, ...hours, scale));
  element.ariaLabel = "Means by weekday and hour";
  makeReadable(element, {
    at: (left, top) => 24 * clamp(Math.floor((top - MARGIN.top) / down), 0, 6) + clamp(Math.floor((left - MARGIN.left) / across), 0, 23),
    step(hour, key) {
      const move = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -24, ArrowDown: 24 }[key];
      return move && (hour === null ? 0 : clamp(hour + move, 0, 167));
    },
    read: (hour) => [`${WEEKDAYS[Math.floor(hour / 24)]} ${hourOf(3600 * (hour % 24))}: ${figure(values[hour])}`, x(hour)],
  });
}
