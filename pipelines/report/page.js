// Users' text never reaches the charts: Plotly would read tags in it.
const charts = JSON.parse(document.getElementById("charts").textContent);
const DAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const CONFIG = { displayModeBar: false, responsive: true };
const asDate = (ms) => new Date(ms).toISOString().slice(0, 23);
const layout = (own) => ({ margin: { l: 42, r: 8, t: 22, b: 36 }, font: { family: "system-ui, sans-serif", size: 11 }, ...own });

// Each bucket is a level from edge to edge, so a lone one still shows, and a gap stays a gap.
function levels(edges, values, name, colour, more = {}) {
  const x = values.flatMap((_, i) => [edges[i], edges[i + 1]]);
  const y = values.flatMap((value) => [value, value]);
  return { x, y, name, mode: "lines", line: { color: colour, width: 1.5 }, ...more };
}

function drawTimeline(element, section, place) {
  const edges = charts.edges[section.step].map(asDate);
  const lacking = new Set(place.incomplete);
  const whole = (values) => values.map((value, i) => (lacking.has(i) ? null : value));
  const traces = [levels(edges, whole(place.peak), "peak", "#9cc0e4"), levels(edges, whole(place.mean), "mean", "#1a5fa8")];
  if (lacking.size) {
    traces.push(levels(edges, place.peak.map((value, i) => (lacking.has(i) ? value : null)), "incomplete", "#d98e04"));
  }
  const range = [edges[0], edges.at(-1)];
  if (place.limit !== null) {
    traces.push(levels(range, [place.limit], "limit", "", { line: { color: "#b3261e", width: 1, dash: "dash" }, hoverinfo: "skip" }));
  }
  const shapes = section.changes.map(asDate).map((x, i) => ({
    type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, name: "model or profile changed", showlegend: i === 0,
    line: { color: "#6b4fa0", width: 1, dash: "dot" },
  }));
  const axes = { xaxis: { type: "date", range }, yaxis: { rangemode: "tozero", fixedrange: true } };
  const legend = { orientation: "h", x: 0, y: 1, yanchor: "bottom" };
  return Plotly.react(element, traces, layout({ ...axes, shapes, legend, hovermode: "x unified" }), CONFIG);
}

function drawWeek(element, place) {
  const map = {
    type: "heatmap", y: DAYS, z: DAYS.map((_, day) => place.week.slice(24 * day, 24 * day + 24)),
    zmin: 0, zmax: Math.max(1, ...place.week), xgap: 1, ygap: 1, hoverongaps: false,
    colorscale: [[0, "#eaf2fa"], [1, "#12457c"]], colorbar: { thickness: 8, outlinewidth: 0 },
    hovertemplate: "%{y} %{x}:00, %{z} people<extra></extra>",
  };
  const fixed = { fixedrange: true, showgrid: false, zeroline: false };
  return Plotly.react(element, [map], layout({ xaxis: { ...fixed, dtick: 3 }, yaxis: { ...fixed, autorange: "reversed" } }), CONFIG);
}

function draw(card) {
  const section = charts.sections[card.dataset.section];
  const place = section.places[card.querySelector("input:checked").value];
  drawTimeline(card.querySelector(".timeline"), section, place);
  drawWeek(card.querySelector(".week"), place);
}

// Charts are drawn as they come into view, so the page is ready at once however many cameras it has.
const watcher = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    watcher.unobserve(target);
    draw(target);
  }
}, { rootMargin: "200px" });
for (const card of document.querySelectorAll(".occupancy")) {
  watcher.observe(card);
  card.addEventListener("change", () => draw(card));
}
addEventListener("beforeprint", () => document.querySelectorAll(".occupancy").forEach(draw));
