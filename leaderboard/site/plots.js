// Okabe and Ito's colours, which stay apart for most readers, and then three darker ones.
const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c8c8c", "#7a4fd0", "#8b5a2b", "#7f9a00"];
const MOST_SERIES = 14;
const WIDTH = 480, HEIGHT = 300, LEFT = 52, RIGHT = 18, TOP = 10, BOTTOM = 42;

const colours = new Map();
function colourOf(label) {
  if (!colours.has(label)) colours.set(label, COLOURS[colours.size % COLOURS.length]);
  return colours.get(label);
}

const percent = (value) => `${+(100 * value).toFixed(2)}%`;
const plain = (value) => (+value.toPrecision(6)).toLocaleString("en");
const ends = (score) => [Math.max(0, score.low ?? score.value), score.high ?? score.value];

function scale(values, from, to) {
  const least = Math.min(...values), most = Math.max(...values);
  const rough = (most - least || most || 0.1) / 5, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough);
  const first = Math.floor(least / step), last = Math.max(first + 1, Math.ceil(most / step));
  return {
    at: (value) => from + ((value / step - first) / (last - first)) * (to - from),
    ticks: Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step),
  };
}

// Each series is a label and points {x, y, filled}, where x and y are scores. `guide` is a dashed line through points.
function plot({ kind, caption, xTitle, xText, xValues = [], series, guide }) {
  const points = series.flatMap((one) => one.points);
  const x = scale([...xValues, ...points.flatMap((point) => ends(point.x))], LEFT, WIDTH - RIGHT);
  const y = scale([0, ...guide.map(([, level]) => level), ...points.flatMap((point) => ends(point.y))], HEIGHT - BOTTOM, TOP);
  const line = (x1, y1, x2, y2, more) => svg("line", { x1, y1, x2, y2, ...more });
  const text = (words, x, y, anchor, transform) => svg("text", { x, y, "text-anchor": anchor, transform }, words);
  const path = (pairs) => pairs.map(([across, up]) => `${across == null ? LEFT : x.at(across)},${y.at(up)}`).join(" ");

  const frame = [
    x.ticks.map((tick) => [line(x.at(tick), TOP, x.at(tick), HEIGHT - BOTTOM, { class: "grid" }),
      text(xText(tick), x.at(tick), HEIGHT - BOTTOM + 16, "middle")]).flat(),
    y.ticks.map((tick) => [line(LEFT, y.at(tick), WIDTH - RIGHT, y.at(tick), { class: "grid" }),
      text(percent(tick), LEFT - 6, y.at(tick) + 4, "end")]).flat(),
    text(xTitle, (LEFT + WIDTH) / 2, HEIGHT - 6, "middle"),
    text("outliers among the samples", -(HEIGHT - BOTTOM) / 2, 11, "middle", "rotate(-90)"),
    svg("polyline", { class: "guide", points: path(guide.length > 1 ? guide : [[null, guide[0][1]], [x.ticks.at(-1), guide[0][1]]]) }),
  ];
  const marks = series.map(({ label, points }) => svg("g", { stroke: colourOf(label), "stroke-width": 1.5 },
    svg("polyline", { fill: "none", points: path(points.map((point) => [point.x.value, point.y.value])) }),
    points.map((point) => {
      const [across, up] = [x.at(point.x.value), y.at(point.y.value)];
      const [left, right] = ends(point.x).map(x.at), [low, high] = ends(point.y).map(y.at);
      return [
        line(left, up, right, up, { opacity: 0.4 }),
        line(across, low, across, high, { opacity: 0.4 }),
        svg("circle", { cx: across, cy: up, r: 5, fill: point.filled ? colourOf(label) : "var(--paper)" },
          svg("title", {}, `${label}: ${point.y.text} at ${point.x.text}`)),
      ];
    })));
  const keys = series.map(({ label }) =>
    html("span", { class: "key" }, html("span", { style: `color: ${colourOf(label)}` }, "● "), label));
  return html("figure", { class: kind },
    svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": caption }, frame, marks),
    html("figcaption", {}, html("div", {}, keys), caption));
}

function qualityPlot(table) {
  const rows = table.rows.filter((row) => row.scores.outlier_ratio && row.scores[table.quality]);
  if (table.track !== "robustness" || !table.trainingRatio || !rows.length) return null;
  return plot({
    kind: "quality-plot",
    caption: "Leakage against quality, with 95% intervals; lower left is better. Filled points are on the front, and the " +
      "dashed line is the share in the training data." + (rows.length > MOST_SERIES ? ` The first ${MOST_SERIES} rows are shown.` : ""),
    xTitle: table.quality,
    xText: plain,
    series: rows.slice(0, MOST_SERIES).map((row) =>
      ({ label: row.label, points: [{ x: row.scores[table.quality], y: row.scores.outlier_ratio, filled: row.front }] })),
    guide: [[null, table.trainingRatio]],
  });
}

function ratioPlot(family) {
  if (family[0].track !== "robustness" || family.length < 2) return null;
  const series = new Map();
  for (const table of family) {
    for (const row of table.rows.filter((row) => row.scores.outlier_ratio)) {
      if (!series.has(row.label)) series.set(row.label, { label: row.label, points: [] });
      const share = { value: table.trainingRatio, text: percent(table.trainingRatio) };
      series.get(row.label).points.push({ x: share, y: row.scores.outlier_ratio, filled: true });
    }
  }
  const most = Math.max(...family.map((table) => table.trainingRatio));
  return plot({
    kind: "ratio-plot",
    caption: `Leakage against the training ratio on ${family[0].family}. On the dashed line a model learns all the outliers.`,
    xTitle: "outliers in the training data",
    xText: percent,
    xValues: [0, most],
    series: [...series.values()].slice(0, MOST_SERIES),
    guide: [[0, 0], [most, most]],
  });
}

