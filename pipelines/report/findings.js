const FIRST_ROWS = 25;
const findings = data.findings.map((finding, rank) => ({ ...finding, rank, seconds: finding.start - finding.end }));
const listing = { by: "rank", sign: 1, isWhole: false };

function showPicture(number) {
  byId("evidence").querySelector("img").src = data.pictures[number];
  byId("evidence").showModal();
}

function findingRow({ severity, place, summary, when, lasted, section, picture }) {
  const where = section === null ? place : make("a", { href: `#section-${section}` }, place);
  const evidence = picture === null ? [] : [" ", make("button", { class: "link", "data-picture": picture }, "Picture")];
  const cells = [[{ class: severity }, severity], [{ class: "name" }, where], [{ class: "name" }, summary, ...evidence], [{}, when], [{}, lasted]];
  return make("tr", {}, ...cells.map((cell) => make("td", ...cell)));
}

function listFindings(range, isWhole = listing.isWhole) {
  const { by, sign } = listing, kind = byId("kind").value, where = byId("where").value.trim().toLowerCase();
  // What lies outside the period, such as the silence since its last frame, belongs to every range.
  const isInRange = ({ start, end }) => start === null || start >= data.period[1] || (end >= range[0] && start <= range[1]);
  const chosen = findings.filter((own) => (!kind || own.kind === kind) && own.place.toLowerCase().includes(where) && isInRange(own));
  chosen.sort((a, b) => sign * (typeof a[by] === "string" ? a[by].localeCompare(b[by], "en", { numeric: true }) : a[by] - b[by]));
  const shown = isWhole ? chosen : chosen.slice(0, FIRST_ROWS);
  byId("findings").tBodies[0].replaceChildren(...shown.map(findingRow));
  byId("listed").textContent = shown.length < findings.length ? `${shown.length} of ${findings.length} findings.` : "";
  byId("more").hidden = shown.length === chosen.length;
  for (const button of document.querySelectorAll("[data-sort]")) {
    button.parentNode.ariaSort = button.dataset.sort === by ? (sign > 0 ? "ascending" : "descending") : null;
  }
}
