// The editor's previews of what the cameras file's reader works out, and refuses.
const sidesOf = (points) => points.map((point, at) => [point, points[(at + 1) % points.length]]);
const turn = (a, b, c) => Math.sign((b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0]));
const areaOf = (points) => Math.abs(sidesOf(points).reduce((sum, [a, b]) => sum + a[0] * b[1] - a[1] * b[0], 0)) / 2;
const isConvex = (points) => Math.abs(points.reduce((sum, point, at) => sum + turn(points.at(at - 2), points.at(at - 1), point), 0)) === points.length;

function cross(points, others) {
  return sidesOf(points).some(([a, b]) => sidesOf(others).some(([c, d]) => turn(a, b, c) * turn(a, b, d) < 0 && turn(c, d, a) * turn(c, d, b) < 0));
}

// A point on the outline may count as inside or not.
function isInside([x, y], points) {
  return sidesOf(points).filter(([a, b]) => a[1] > y !== b[1] > y && x < a[0] + ((y - a[1]) * (b[0] - a[0])) / (b[1] - a[1])).length % 2 > 0;
}

// The map from four points to four others. It gives null beyond their horizon.
function projection(from, to) {
  const rows = from.flatMap(([x, y], at) => {
    const [u, v] = to[at];
    return [[x, y, 1, 0, 0, 0, -u * x, -u * y, u], [0, 0, 0, x, y, 1, -v * x, -v * y, v]];
  });
  for (let column = 0; column < 8; column++) {
    const pivot = rows.slice(column).reduce((best, row) => (Math.abs(row[column]) > Math.abs(best[column]) ? row : best));
    rows.splice(column, 0, ...rows.splice(rows.indexOf(pivot), 1));
    for (const row of rows.filter((row) => row !== pivot)) {
      const share = row[column] / pivot[column];
      pivot.forEach((value, at) => (row[at] -= share * value));
    }
  }
  const [a, b, c, d, e, f, g, h] = rows.map((row, at) => row[8] / row[at]);
  const depth = ([x, y]) => g * x + h * y + 1;
  return ([x, y]) => (depth([x, y]) * depth(from[0]) > 0 ? [a * x + b * y + c, d * x + e * y + f].map((own) => own / depth([x, y])) : null);
}
