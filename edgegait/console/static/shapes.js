// Draws, drags and reshapes polygons over a camera's view, by mouse, finger and keyboard.

import { clamp, pointsOn, svg } from "./svg.js";

const MAX_CORNERS = 100;
const DRAG_PX = 8; // less is a tap
const CLOSE_PX = 18; // from the first corner, where a tap ends the drawing
const REACH_PX = 20; // the radius within which a finger takes a handle
const STEP = 0.01; // of the picture, for an arrow key; five times that with Shift
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const share = (value) => Math.round(clamp(value, 0, 1) * 1000) / 1000;
const rectangle = ([left, top], [right, bottom]) => [[left, top], [right, top], [right, bottom], [left, bottom]];

/** A shape is `{kind, name, points}`, with points as shares of the picture. Sends `change` and `drawn`. */
export class ShapeEditor extends EventTarget {
  shapes = [];
  selected = null;
  corner = null; // the place of the selected shape's chosen corner
  drawing = null; // a shape that is not yet among the others
  #stage;
  #layer;
  #drag = null;
  #rendering = false;

  constructor(stage) {
    super();
    this.#stage = stage;
    const layer = (this.#layer = stage.querySelector("#shapes"));
    layer.addEventListener("pointerdown", (event) => this.#press(event));
    layer.addEventListener("pointermove", (event) => this.#move(event));
    layer.addEventListener("pointerup", (event) => this.#release(event));
    layer.addEventListener("pointercancel", () => (this.#drag = null));
    layer.addEventListener("keydown", (event) => this.#key(event));
    stage.addEventListener("focusin", ({ target }) => this.#rendering || this.#choose(target));
    new ResizeObserver(() => this.render()).observe(stage);
  }

  select(shape, corner = null) {
    [this.selected, this.corner] = [shape, corner];
    this.changed();
  }

  focus() {
    this.#layer.querySelector(".selected polygon")?.focus();
  }

  begin(kind, name) {
    this.drawing = { kind, name, points: [] };
    this.select(null);
  }

  /** With fewer than three corners it becomes a rectangle, to be dragged into place. */
  finish() {
    const shape = this.drawing;
    const shift = (this.shapes.length % 5) * 0.04;
    if (shape.points.length < 3) shape.points = rectangle(...[[0.3, 0.45], [0.6, 0.75]].map((each) => each.map((it) => share(it + shift))));
    this.drawing = null;
    this.shapes.push(shape);
    this.select(shape);
    this.dispatchEvent(new Event("drawn"));
  }

  abandon() {
    this.drawing = null;
    this.changed();
  }

  remove(shape) {
    this.shapes = this.shapes.filter((each) => each !== shape);
    this.select(null);
  }

  get canRemoveCorner() {
    return this.corner !== null && this.selected.points.length > 3;
  }

  removeCorner() {
    if (!this.canRemoveCorner) return;
    this.selected.points.splice(this.corner, 1);
    this.select(this.selected, this.corner % this.selected.points.length);
    this.#focusCorner();
  }

  changed() {
    this.render();
    this.dispatchEvent(new Event("change"));
  }

  titleOf(shape) {
    const masks = this.shapes.filter((each) => each.kind === "mask");
    return shape.kind === "zone" ? shape.name : `Mask ${masks.indexOf(shape) + 1 || masks.length + 1}`;
  }

  // Pointers

  #at(event) {
    const box = this.#layer.getBoundingClientRect();
    return [share((event.clientX - box.left) / box.width), share((event.clientY - box.top) / box.height)];
  }

  #apartPx([x0, y0], [x1, y1]) {
    return Math.hypot((x1 - x0) * this.#stage.clientWidth, (y1 - y0) * this.#stage.clientHeight);
  }

  #press(event) {
    if (!event.isPrimary || event.button) return;
    event.preventDefault();
    const handle = event.target.closest("[data-key]");
    if (!this.drawing) {
      this.#choose(handle);
      if (!handle) return;
      if (handle.dataset.edge) this.#split(Number(handle.dataset.edge));
      if (this.corner === null) this.focus();
      else this.#focusCorner();
    }
    this.#drag = { from: this.#at(event), points: this.selected?.points.slice(), moved: false };
    this.#layer.setPointerCapture(event.pointerId);
  }

  #move(event) {
    const [drag, at] = [this.#drag, this.#at(event)];
    if (!drag || !event.isPrimary || !(drag.moved ||= this.#apartPx(drag.from, at) > (this.drawing ? DRAG_PX : 2))) return;
    if (!this.drawing) this.#shift(drag.points, at[0] - drag.from[0], at[1] - drag.from[1]);
    else if ((drag.box ??= !this.drawing.points.length)) this.drawing.points = rectangle(drag.from, at);
    this.changed();
  }

  #release(event) {
    const [drag, at] = [this.#drag, this.#at(event)];
    this.#drag = null;
    if (!drag || !this.drawing) return;
    const { points } = this.drawing;
    const closes = points.length > 2 && [points[0], points.at(-1)].some((each) => this.#apartPx(each, at) < CLOSE_PX);
    if (drag.box || closes || points.length === MAX_CORNERS) return this.finish();
    points.push(at);
    this.changed();
  }

  // The keyboard

  #key(event) {
    const { edge } = event.target.dataset;
    if (!this.selected || event.ctrlKey || event.altKey || event.metaKey) return;
    if (event.key in ARROWS && !edge) {
      this.#shift(this.selected.points, ...ARROWS[event.key].map((each) => each * STEP * (event.shiftKey ? 5 : 1)));
      this.changed();
    } else if (["Enter", " "].includes(event.key) && edge) {
      this.#split(Number(edge));
      this.#focusCorner();
    } else if (["Delete", "Backspace"].includes(event.key) && !edge) {
      if (this.corner === null) this.remove(this.selected);
      else this.removeCorner();
    } else return;
    event.preventDefault();
  }

  #focusCorner() {
    this.#layer.querySelector(`[data-corner="${this.corner}"]`).focus({ preventScroll: true });
  }

  // Changes

  #choose(handle) {
    const shape = this.shapes[handle?.closest("[data-shape]")?.dataset.shape] ?? null;
    const corner = handle?.dataset.corner ? Number(handle.dataset.corner) : null;
    if (shape !== this.selected || corner !== this.corner) this.select(shape, corner);
  }

  /** The chosen corner, or else the whole shape, which keeps its form at the picture's edge. */
  #shift(from, ...by) {
    const moving = this.corner === null ? from : [from[this.corner]];
    const [dx, dy] = by.map((each, axis) => {
      const values = moving.map((point) => point[axis]);
      return clamp(each, -Math.min(...values), 1 - Math.max(...values));
    });
    this.selected.points = from.map((each) => (moving.includes(each) ? [share(each[0] + dx), share(each[1] + dy)] : each));
  }

  #split(edge) {
    const { points } = this.selected;
    points.splice(edge + 1, 0, middleOf(points, edge));
    this.select(this.selected, edge + 1);
  }

  // Drawing

  render() {
    const focused = this.#layer.contains(document.activeElement) && document.activeElement.dataset.key;
    const groups = this.shapes.map((shape, place) => this.#outline(shape, place));
    // The handles lie over every shape, and so come last for the keyboard too.
    if (this.selected) groups.push(this.#handles(this.selected));
    if (this.drawing) groups.push(this.#sketch(this.drawing));
    this.#rendering = true;
    this.#layer.replaceChildren(...groups);
    if (focused) this.#layer.querySelector(`[data-key="${focused}"]`)?.focus({ preventScroll: true });
    this.#rendering = false;
    this.#stage.classList.toggle("editing", Boolean(this.selected || this.drawing));
    this.#stage.classList.toggle("drawing", Boolean(this.drawing));
  }

  #outline(shape, place) {
    const title = this.titleOf(shape);
    const [x, y] = [0, 1].map((axis) => shape.points.reduce((sum, each) => sum + each[axis], 0) / shape.points.length);
    // Tab goes from the selected shape to its corners. The list beside the view selects any other.
    const tabindex = this.selected && shape !== this.selected ? -1 : 0;
    const label = shape.kind === "zone" ? `Zone ${title}` : title;
    return svg(
      "g",
      { class: `shape ${shape.kind}${shape === this.selected ? " selected" : ""}`, "data-shape": place },
      svg("polygon", { points: pointsOn(this.#stage, shape.points), "data-key": `shape-${place}`, tabindex, role: "button", "aria-label": label }),
      svg("text", { x: `${100 * x}%`, y: `${100 * y}%`, "text-anchor": "middle", dy: 4, "aria-hidden": true }, title),
    );
  }

  #handles(shape) {
    const { points } = shape;
    const handle = (kind, place, point, label) => {
      const chosen = kind === "corner" && place === this.corner ? " chosen" : "";
      const attributes = { [`data-${kind}`]: place, "data-key": `${kind}-${place}`, tabindex: 0, role: "button", "aria-label": label };
      return svg("g", { class: `handle ${kind}${chosen}`, ...attributes }, dot(point, REACH_PX, "reach"), dot(point, kind === "corner" ? 7 : 4.5, "dot"));
    };
    const corners = points.map(([x, y], place) =>
      handle("corner", place, [x, y], `Corner ${place + 1}: ${Math.round(100 * x)}% across, ${Math.round(100 * y)}% down`),
    );
    // On a short edge, the handle for a new corner would be in the way of those that there are.
    const edges = [...points.keys()]
      .filter((place) => points.length < MAX_CORNERS && this.#apartPx(points[place], middleOf(points, place)) > 1.5 * REACH_PX)
      .map((place) => handle("edge", place, middleOf(points, place), `Add a corner after corner ${place + 1}`));
    return svg("g", { class: `shape ${shape.kind}`, "data-shape": this.shapes.indexOf(shape) }, ...corners, ...edges);
  }

  #sketch({ kind, points }) {
    const outline = svg("polygon", { points: pointsOn(this.#stage, points) });
    return svg("g", { class: `shape selected ${kind}` }, outline, ...points.map((each) => dot(each, 5, "dot")));
  }
}

function middleOf(points, edge) {
  return [0, 1].map((axis) => share((points[edge][axis] + points[(edge + 1) % points.length][axis]) / 2));
}

function dot([x, y], r, name) {
  return svg("circle", { cx: `${100 * x}%`, cy: `${100 * y}%`, r, class: name });
}
