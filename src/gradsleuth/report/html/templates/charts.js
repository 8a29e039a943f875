// Draws the figures that figures.py describes with Chart.js, each when it comes near the screen.
// Each kind of figure gives Chart.js's settings, and `describe(chart, x, y)`: the lines of text for
// the pointer at that pixel. All text goes to a canvas or to `textContent`, and never becomes markup.
"use strict";

const figures = JSON.parse(document.getElementById("figures").textContent);
const setting = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
const faint = (colour) => `${colour}38`;
// The end of a layer's name tells it from its neighbours.
const shortened = (name) => (name.length > 24 ? `…${name.slice(-23)}` : name);
const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const most = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);

const percent = (value) => `${Number((100 * value).toPrecision(3))}%`;
const whole = (value) => value.toLocaleString("en");
const compact = (value) => (value < 1e4 ? whole(value)
  : value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 6 }));
function number(value) {
  const [short, size] = [Number(value.toPrecision(3)), Math.abs(value)];
  return size && (size < 1e-3 || size >= 1e4) ? short.toExponential().replace("+", "") : `${short}`;
}

// Whole numbers from `low` to `high`, evenly spaced.
function spaced(low, high, limit) {
  const [first, count] = [Math.ceil(low), Math.floor(high) - Math.ceil(low) + 1];
  const stride = Math.max(Math.ceil(count / limit), 1);
  return Array.from({ length: Math.ceil(count / stride) }, (_, index) => first + index * stride);
}

function axis(format, { title = "", ticks = {}, ...options } = {}) {
  return { type: "linear", grid: { color: setting("tint") }, border: { color: setting("rule") },
    title: { display: Boolean(title), text: title, padding: 0 },
    ticks: { callback: format, maxRotation: 0, maxTicksLimit: 9, includeBounds: false, ...ticks },
    ...options };
}

function logAxis(options) {
  return axis(number, { type: "logarithmic", ...options, afterBuildTicks(scale) {
    const powers = spaced(Math.log10(scale.min), Math.log10(scale.max), 7);
    if (powers.length > 1) scale.ticks = powers.map((power) => ({ value: 10 ** power }));
  } });
}

// From zero, so that noise around a flat line looks flat, and with room above a constant one.
function linearAxis(format, values) {
  const [low, high] = [least([0, ...values]), most([0, ...values])];
  return axis(format, { min: 1.15 * low, max: 1.08 * high || (low ? 0 : 1) });
}

// Counts the names from 0, and gives each the same room.
function namedAxis(names, limit, options) {
  return axis((index) => shortened(names[index]), {
    min: -0.5, max: names.length - 0.5, offset: false, grid: { display: false }, ...options,
    afterBuildTicks(scale) {
      scale.ticks = spaced(scale.min, scale.max, limit).map((value) => ({ value }));
    },
  });
}
const indexAt = (scale, pixel) => Math.round(scale.getValueForPixel(pixel));

// A plugin that paints inside the axes, under the data or over them.
function painter(moment, paint) {
  return { id: moment, [moment](chart) {
    Chart.helpers.clipArea(chart.ctx, chart.chartArea);
    paint(chart.ctx, chart.scales, chart.chartArea, chart);
    Chart.helpers.unclipArea(chart.ctx);
  } };
}

function stroke(line, index) {
  const layers = setting("layers").split(" ");
  const dots = line.x.length <= 40;
  const { colour, dotted, ...rest } = {
    raw: { colour: faint(setting("training")), borderWidth: 1 },
    training: { colour: setting("training") },
    validation: { colour: setting("validation"), dotted: dots },
    baseline: { colour: setting("muted"), borderWidth: 1.5, borderDash: [6, 4] },
    before: { colour: setting("error") },
    after: { colour: setting("training") },
    trial: { colour: setting("training"), dotted: dots },
    layer: { colour: layers[index % layers.length], borderWidth: 1.6 },
  }[line.role];
  const lone = line.y.filter((value) => value !== null).length === 1;
  return { borderColor: colour, backgroundColor: colour, borderWidth: 2, borderJoinStyle: "round",
    pointRadius: dotted || lone ? 2 : 0, ...rest };
}

function paintMarks(marks, ctx, { x }, { top, bottom, left, right }) {
  Object.assign(ctx, { lineWidth: 1.5, font: Chart.helpers.toFont({}).string });
  ctx.setLineDash([2, 3]);
  marks.forEach((mark, index) => {
    const [at, width] = [x.getPixelForValue(mark.x), ctx.measureText(mark.label).width];
    ctx.strokeStyle = setting(mark.tone);
    ctx.stroke(new Path2D(`M${at} ${top}V${bottom}`));
    const start = at > (left + right) / 2 ? at - width - 5 : at + 5;
    const baseline = bottom - 16 - 17 * index;
    ctx.fillStyle = `${setting("card")}d9`;
    ctx.fillRect(start - 2, baseline - 11, width + 4, 15);
    ctx.fillStyle = setting(mark.tone);
    ctx.fillText(mark.label, start, baseline);
  });
}

function linesChart(figure) {
  const [format, formatX] = [figure.percent ? percent : number, figure.log_x ? number : whole];
  const shown = (y) => (y === null || (figure.log_y && y <= 0) ? NaN : y);
  const datasets = figure.lines.map((line, index) => ({
    label: shortened(line.name), data: line.x.map((x, at) => ({ x, y: shown(line.y[at]) })),
    order: -index, ...stroke(line, index),
  }));
  const xs = [...figure.lines.flatMap((line) => line.x), ...figure.marks.map((mark) => mark.x)];
  const ys = datasets.flatMap(({ data }) => data.map(({ y }) => y)).filter(Number.isFinite);
  const [first, last, title] = [least(xs), most(xs), figure.x_title];
  const room = (last - first) / 50 || 1;
  const x = figure.log_x ? logAxis({ title, min: first / 1.3, max: last * 1.3 })
    : axis(compact, { title, min: first - room, max: last + room, ticks: { precision: 0 } });
  const y = figure.log_y ? logAxis({ min: least(ys) / 1.3, max: most(ys) * 1.3 })
    : linearAxis(format, ys);
  const legend = { display: figure.lines.length > 1 || figure.lines[0].role === "layer",
    labels: { boxHeight: 0, filter: (item) => figure.lines[item.datasetIndex].role !== "raw" } };
  const band = painter("beforeDatasetsDraw", (ctx, scales, { top, height }) => {
    const [from, to] = figure.band.map((value) => scales.x.getPixelForValue(value));
    ctx.fillStyle = faint(setting("passed"));
    ctx.fillRect(from, top, to - from, height);
  });
  const marks = painter("afterDatasetsDraw", (...view) => paintMarks(figure.marks, ...view));

  function describe(chart, pixel) {
    return figure.lines.flatMap((line, index) => {
      if (line.role === "raw" || !line.x.length || !chart.isDatasetVisible(index)) return [];
      const gaps = line.x.map((value) => Math.abs(chart.scales.x.getPixelForValue(value) - pixel));
      const at = gaps.indexOf(least(gaps));
      const where = line.role === "baseline" ? "" : ` at ${title} ${formatX(line.x[at])}`;
      return `${line.name}: ${line.y[at] === null ? "no value" : format(line.y[at])}${where}`;
    });
  }
  const plugins = figure.band ? [band, marks] : [marks];
  return { type: "line", datasets, scales: { x, y }, legend, plugins, describe };
}

// 256 colours from the lowest value to the highest, as the pixels of a canvas.
function heatColours() {
  const strip = Object.assign(document.createElement("canvas"), { width: 1, height: 256 });
  const ctx = strip.getContext("2d", { willReadFrequently: true });
  const gradient = ctx.createLinearGradient(0, 256, 0, 0);
  const colours = setting("heat").split(" ");
  colours.forEach((colour, index) => gradient.addColorStop(index / (colours.length - 1), colour));
  ctx.fillStyle = gradient;
  ctx.fillRect(0, 0, 1, 256);
  return strip;
}

// One pixel for each cell. A cell without a share stays clear.
function heatImage(shares, strip) {
  const size = { width: shares[0].length, height: shares.length };
  const colours = new Uint32Array(strip.getContext("2d").getImageData(0, 0, 1, 256).data.buffer);
  const pixels = Uint32Array.from(shares.flat(), (share) => colours[Math.round(255 * (1 - share))]);
  const canvas = Object.assign(document.createElement("canvas"), size);
  const image = new ImageData(new Uint8ClampedArray(pixels.buffer), size.width);
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function heatmapChart(figure) {
  const format = figure.percent ? percent : number;
  const scaled = figure.percent ? (v) => v ?? NaN : (v) => (v > 0 ? Math.log10(v) : NaN);
  const levels = figure.values.map((row) => row.map(scaled));
  const known = levels.flat().filter(Number.isFinite);
  const low = known.length ? Math.floor(least(known)) : 0;
  const high = Math.max(Math.ceil(most(known)), low + 1);
  const share = (level) => (level - low) / (high - low);
  const strip = heatColours();
  const image = heatImage(levels.map((row) => row.map(share)), strip);

  const cells = painter("afterDatasetsDraw", (ctx, { x, y }) => {
    const [left, top] = [x, y].map((scale) => scale.getPixelForValue(-0.5));
    const [right, bottom] =
      [x.getPixelForValue(image.width - 0.5), y.getPixelForValue(image.height - 0.5)];
    // Rows thinner than a pixel are blended, where they would otherwise be dropped.
    ctx.imageSmoothingEnabled = bottom - top < image.height;
    ctx.drawImage(image, left, top, right - left, bottom - top);
  });
  const key = { id: "key", afterDraw({ ctx, chartArea: { right, top, bottom, height } }) {
    ctx.save();
    ctx.drawImage(strip, right + 6, top, 10, height);
    Object.assign(ctx, { fillStyle: setting("muted"), textBaseline: "middle",
      font: Chart.helpers.toFont({}).string });
    for (const level of figure.percent ? [0, 0.25, 0.5, 0.75, 1] : spaced(low, high, 6)) {
      const label = format(figure.percent ? level : 10 ** level);
      ctx.fillText(label, right + 20, bottom - share(level) * height);
    }
    ctx.restore();
  } };
  const scales = {
    x: namedAxis(figure.steps.map(whole), 7, { title: "step (measured more often at the start)" }),
    y: namedAxis(figure.layers, 12, { reverse: true }),
  };

  function describe(chart, x, y) {
    const [column, row] = [indexAt(chart.scales.x, x), indexAt(chart.scales.y, y)];
    const value = figure.values[row]?.[column];
    if (value === undefined) return [];
    const text = value === null ? "no value" : format(value);
    return [figure.layers[row], `step ${whole(figure.steps[column])}: ${text}`];
  }
  return { type: "scatter", datasets: [], scales, legend: { display: false },
    plugins: [cells, key], padding: 56, describe };
}

function boxesChart(figure) {
  const measured = (row) => row?.length && !row.includes(null);
  const moments = Object.entries(figure.moments);
  const datasets = moments.map(([label, rows], index) => {
    const colour = setting(index === moments.length - 1 ? "training" : "muted");
    return { label, data: rows.map((row, x) => ({ x, y: measured(row) ? [row[1], row[3]] : null })),
      borderColor: colour, backgroundColor: faint(colour), borderWidth: 1.2, borderSkipped: false,
      barPercentage: 0.8, categoryPercentage: 0.7 };
  });
  const whiskers = painter("afterDatasetsDraw", (ctx, { y }, area, chart) => {
    moments.forEach(([, rows], index) => rows.forEach((row, layer) => {
      if (!measured(row) || !chart.isDatasetVisible(index)) return;
      const { x, width } = chart.getDatasetMeta(index).data[layer];
      const [low, q1, median, q3, high] = row.map((value) => y.getPixelForValue(value));
      const across = (at, length) => `M${x - length / 2} ${at}h${length}`;
      Object.assign(ctx, { strokeStyle: datasets[index].borderColor, lineWidth: 1.2 });
      ctx.stroke(new Path2D(`M${x} ${low}V${q1}M${x} ${q3}V${high}${across(median, width)}`
        + across(low, width / 2) + across(high, width / 2)));
    }));
  });
  const values = moments.flatMap(([, rows]) => rows.filter(measured).flat());
  const scales = { x: namedAxis(figure.layers, 10, { ticks: { maxRotation: 45 } }),
    y: linearAxis(number, values) };

  function describe(chart, x) {
    const layer = indexAt(chart.scales.x, x);
    const found = moments.filter(([, rows]) => measured(rows[layer]));
    const lines = found.map(([name, rows]) => `${name}: ${rows[layer].map(number).join(", ")}`);
    return lines.length ? [figure.layers[layer], ...lines] : [];
  }
  return { type: "bar", datasets, scales, legend: {}, plugins: [whiskers], describe };
}

// Pointing shows values, a drag zooms in, and a double click zooms out.
function interact(element, chart, describe) {
  const [readout, selection] = ["readout", "selection"].map((className) =>
    element.appendChild(Object.assign(document.createElement("div"), { className, hidden: true })));
  const place = (event) => Chart.helpers.getRelativePosition(event, chart);
  // A drag of a few pixels along an axis is a slip of the hand.
  const stretch = (from, to) => (Math.abs(to - from) < 8 ? null : [from, to].sort((a, b) => a - b));
  let start = null;

  function select(point) {
    const { left, right, top, bottom } = chart.chartArea;
    const x = stretch(start.x, Math.min(Math.max(point.x, left), right));
    const y = stretch(start.y, Math.min(Math.max(point.y, top), bottom));
    const [[x0, x1], [y0, y1]] = [x ?? [left, right], y ?? [top, bottom]];
    selection.hidden = !x && !y;
    selection.style.cssText = `left:${x0}px;top:${y0}px;width:${x1 - x0}px;height:${y1 - y0}px`;
    return Object.entries({ x, y }).filter(([, pixels]) => pixels);
  }

  Object.assign(chart.canvas, {
    onpointerdown(event) {
      start = event.button === 0 && chart.isPointInArea(place(event)) ? place(event) : null;
      if (start) chart.canvas.setPointerCapture(event.pointerId);
    },
    onpointermove(event) {
      const { x, y } = place(event);
      if (start) select({ x, y });
      const lines = !start && chart.isPointInArea({ x, y }) ? describe(chart, x, y) : [];
      Object.assign(readout, { textContent: lines.join("\n"), hidden: !lines.length });
      const side = x > chart.width / 2 ? `right:${chart.width - x + 12}` : `left:${x + 12}`;
      readout.style.cssText = `${side}px;top:${y}px`;
    },
    onpointerup(event) {
      for (const [name, pixels] of start ? select(place(event)) : []) {
        const ends = pixels.map((pixel) => chart.scales[name].getValueForPixel(pixel));
        Object.assign(chart.options.scales[name], { min: least(ends), max: most(ends) });
      }
      chart.update();
    },
    onlostpointercapture() { [start, selection.hidden] = [null, true]; },
    onpointerleave() { readout.hidden = true; },
    ondblclick() { draw(element); },
  });
}

function draw(element) {
  const figure = figures[element.dataset.figure];
  const kind = { Lines: linesChart, Heatmap: heatmapChart, Boxes: boxesChart }[figure.type];
  const { type, datasets, scales, legend, plugins, padding = 8, describe } = kind(figure);
  Chart.defaults.color = setting("muted");
  Object.assign(Chart.defaults.font, { size: 11, family: getComputedStyle(element).fontFamily });
  Chart.getChart(element.querySelector("canvas"))?.destroy();
  element.replaceChildren(document.createElement("canvas"));
  const labels = { boxWidth: 20, sort: (a, b) => a.datasetIndex - b.datasetIndex, ...legend.labels };
  const chart = new Chart(element.firstChild, { type, data: { datasets }, plugins, options: {
    scales, animation: false, maintainAspectRatio: false, events: ["click"], hover: { mode: null },
    layout: { padding: { top: 8, right: padding } },
    plugins: { tooltip: false, legend: { align: "start", ...legend, labels } },
  } });
  interact(element, chart, describe);
  element.classList.add("drawn");
}

const charts = [...document.querySelectorAll(".chart")];
const observer = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    observer.unobserve(target);
    draw(target);
  }
}, { rootMargin: "100px" });
charts.forEach((chart) => observer.observe(chart));
addEventListener("beforeprint", () => charts.forEach(draw));
matchMedia("(prefers-color-scheme: dark)")
  .addEventListener("change", () => document.querySelectorAll(".drawn").forEach(draw));
