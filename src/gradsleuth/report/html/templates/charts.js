// Draws the figures that figures.py describes, each when it comes near the screen.
"use strict";

const figures = JSON.parse(document.getElementById("figures").textContent);
const setting = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
// Plotly reads tags in every label, and `%{...}` in some.
const plain = (text) =>
  text.replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);
// The end of a layer's name tells it from its neighbours.
const shortened = (name) => plain(name.length > 24 ? `…${name.slice(-23)}` : name);
const ticks = (count, most) => {
  const stride = Math.ceil(count / most);
  return Array.from({ length: Math.ceil(count / stride) }, (_, index) => index * stride);
};

function axis(options) {
  const rule = setting("rule");
  return { gridcolor: setting("tint"), linecolor: rule, zerolinecolor: rule, automargin: true,
    exponentformat: "e", ...options };
}
const titled = (text) => ({ text, standoff: 6, font: { size: 11 } });

function layerAxis(layers, most, options) {
  const shown = ticks(layers.length, most);
  return axis({ tickvals: shown, ticktext: shown.map((index) => shortened(layers[index])),
    showgrid: false, zeroline: false, ...options });
}

function stroke(line, index) {
  const layers = setting("layers").split(" ");
  const dots = line.x.length <= 40 ? "lines+markers" : "lines";
  const styles = {
    raw: { color: setting("training"), width: 1, opacity: 0.22 },
    training: { color: setting("training") },
    validation: { color: setting("validation"), mode: dots },
    baseline: { color: setting("muted"), width: 1.5, dash: "dash" },
    before: { color: setting("error") },
    after: { color: setting("training") },
    trial: { color: setting("training"), mode: dots },
    layer: { color: layers[index % layers.length], width: 1.6 },
  };
  const { mode = "lines", opacity = 1, ...rest } = styles[line.role];
  const lone = line.y.filter((value) => value !== null).length === 1;
  return { mode: lone ? "markers" : mode, opacity, line: { width: 2, ...rest },
    marker: { size: 5, color: rest.color } };
}

function drawLines(figure) {
  const format = figure.percent ? ".0%" : ".3~g";
  const data = figure.lines.map((line, index) => ({
    x: line.x, y: line.y, name: shortened(line.name), ...stroke(line, index),
    showlegend: line.role !== "raw" && (figure.lines.length > 1 || line.role === "layer"),
    ...(line.role === "raw" ? { hoverinfo: "skip" } : { hovertemplate: `%{y:${format}}` }),
  }));
  const shapes = figure.marks.map((mark) => ({
    type: "line", x0: mark.x, x1: mark.x, yref: "paper", y0: 0, y1: 1,
    line: { color: setting(mark.tone), width: 1.5, dash: "dot" },
  }));
  if (figure.band) {
    shapes.push({ type: "rect", x0: figure.band[0], x1: figure.band[1], yref: "paper", y0: 0, y1: 1,
      fillcolor: setting("passed"), opacity: 0.14, line: { width: 0 }, layer: "below" });
  }
  const place = figure.log_x ? Math.log10 : (x) => x;
  const xs = figure.lines.flatMap((line) => line.x.slice(0, 1).concat(line.x.slice(-1))).map(place);
  const middle = (Math.min(...xs) + Math.max(...xs)) / 2;
  const annotations = figure.marks.map((mark, index) => ({
    x: place(mark.x), xanchor: place(mark.x) > middle ? "right" : "left",
    xshift: place(mark.x) > middle ? -3 : 3,
    yref: "paper", y: 0, yanchor: "bottom", yshift: 12 + 17 * index,
    text: plain(mark.label), showarrow: false, bgcolor: setting("card"), opacity: 0.85,
    font: { color: setting(mark.tone), size: 11 },
  }));
  return [data, {
    shapes, annotations, hovermode: "x unified",
    xaxis: axis({ title: titled(figure.x_title), type: figure.log_x ? "log" : "linear",
      zeroline: false, exponentformat: figure.log_x ? "e" : "SI",
      ...(figure.log_x ? { dtick: 1 } : { hoverformat: ",d" }) }),
    yaxis: axis(figure.log_y ? logAxis(figure) : { ...linearAxis(figure), tickformat: format }),
  }];
}

// From zero, so that noise around a flat line looks flat, and with room above a constant one.
function linearAxis(figure) {
  const values = figure.lines.flatMap((line) => line.y);
  const [low, high] = [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b), 0));
  return { range: [1.15 * low, 1.08 * high || (low ? 0 : 1)] };
}

function logAxis(figure) {
  const powers = figure.lines.flatMap((line) => line.y.filter((y) => y > 0).map(Math.log10));
  const decades = powers.reduce((a, b) => Math.max(a, b)) - powers.reduce((a, b) => Math.min(a, b));
  return { type: "log", dtick: Math.max(Math.ceil(decades / 6), 1) };
}

function drawHeatmap(figure) {
  const scaled = figure.percent ? (v) => v : (v) => (v > 0 ? Math.log10(v) : null);
  const colours = setting("heat").split(" ");
  const columns = ticks(figure.steps.length, 7);
  const label = (value) =>
    value === null ? "no value" : figure.percent ? `${Math.round(100 * value)}%` : value;
  const z = figure.values.map((row) => row.map(scaled));
  const known = z.flat().filter((value) => value !== null);
  const low = Math.floor(known.reduce((a, b) => Math.min(a, b), known[0] ?? 0));
  const high = Math.max(Math.ceil(known.reduce((a, b) => Math.max(a, b), low)), low + 1);
  const powers = ticks(high - low + 1, 6).map((offset) => low + offset);
  const steps = figure.steps.map((step) => step.toLocaleString("en"));
  return [[{
    type: "heatmap", z, zmin: low, zmax: high, hoverinfo: "text",
    text: figure.values.map((row, layer) => {
      const name = plain(figure.layers[layer]);
      return row.map((value, column) => `${name}<br>step ${steps[column]}: ${label(value)}`);
    }),
    colorscale: colours.map((colour, index) => [index / (colours.length - 1), colour]),
    colorbar: { thickness: 10, outlinewidth: 0, xpad: 4, ypad: 0,
      ...(figure.percent ? { tickformat: ".0%" }
        : { tickvals: powers, ticktext: powers.map((power) => (power ? `1e${power}` : "1")) }) },
  }], {
    xaxis: axis({ title: titled("step (measured more often at the start)"), tickvals: columns,
      ticktext: columns.map((column) => steps[column]), showgrid: false, zeroline: false }),
    yaxis: layerAxis(figure.layers, 12, { autorange: "reversed" }),
  }];
}

function drawBoxes(figure) {
  const moments = Object.entries(figure.moments);
  const data = moments.map(([name, rows], index) => {
    const x = [...rows.keys()].filter((i) => rows[i].length && !rows[i].includes(null));
    const [lowerfence, q1, median, q3, upperfence] =
      [0, 1, 2, 3, 4].map((quantile) => x.map((layer) => rows[layer][quantile]));
    const color = setting(index === moments.length - 1 ? "training" : "muted");
    return { type: "box", name, x, lowerfence, q1, median, q3, upperfence, hoverinfo: "y",
      line: { color, width: 1.2 }, showlegend: true };
  });
  return [data, { boxmode: "group", xaxis: layerAxis(figure.layers, 10, {}),
    yaxis: axis({ tickformat: ".3~g" }) }];
}

function draw(element) {
  const figure = figures[element.dataset.figure];
  const [data, layout] = { Lines: drawLines, Heatmap: drawHeatmap, Boxes: drawBoxes }[figure.type](figure);
  const common = {
    paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)",
    font: { color: setting("muted"), size: 11, family: getComputedStyle(element).fontFamily },
    margin: { l: 44, r: 10, t: 12, b: 36 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    hoverlabel: { bgcolor: setting("card"), bordercolor: setting("rule"), namelength: -1,
      font: { color: setting("text") } },
  };
  const options = { displayModeBar: false, responsive: true };
  return Plotly.react(element, data, { ...common, ...layout }, options)
    .then(() => element.classList.add("drawn"));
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
