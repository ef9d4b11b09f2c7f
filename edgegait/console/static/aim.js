// The Aim page: the verdicts under the live view, and the tools and list that go with its shapes.

import { post, refresh } from "./console.js";
import { ShapeEditor } from "./shapes.js";
import { Viewfinder } from "./viewfinder.js";

const MAX_SHAPES = 32; // of each kind
const EARLIER = 6;
const ICONS = { ok: "check", warn: "warning", bad: "close", plain: "info" };

const byId = (id) => document.getElementById(id);
const make = (tag, properties, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};
const stage = byId("stage");
const viewfinder = new Viewfinder(stage);
const editor = new ShapeEditor(stage);

// Verdicts

let latest = null;

function factsOf({ height_px, steps, time }) {
  return [`${height_px} px tall`, steps && `${steps} steps`, time.toLocaleTimeString()].filter(Boolean).join(" · ");
}

function showVerdict(walk) {
  if (latest) {
    const badge = make("span", { className: `badge ${latest.tone}` }, latest.title);
    const list = byId("earlier").querySelector("ul");
    list.prepend(make("li", {}, badge, make("p", { className: "muted small" }, factsOf(latest))));
    list.children[EARLIER]?.remove();
    byId("earlier").hidden = false;
  }
  latest = { ...walk, time: new Date() };
  const verdict = byId("verdict");
  const advice = walk.advice.map((each) => make("p", {}, `${each[0].toUpperCase()}${each.slice(1)}.`));
  verdict.className = `verdict ${walk.tone}`;
  verdict.querySelector("use").setAttribute("href", `/static/icons.svg#${ICONS[walk.tone]}`);
  verdict.lastElementChild.replaceChildren(make("h2", {}, walk.title), ...advice, make("p", { className: "muted small" }, factsOf(latest)));
}

viewfinder.addEventListener("aimed", ({ detail }) => {
  detail.walks.forEach(showVerdict);
  byId("picture-switch").hidden = !detail.snapshots;
  byId("no-picture").hidden = detail.snapshots;
});
byId("picture-switch").addEventListener("change", ({ target }) => {
  viewfinder.showPicture = target.checked;
  viewfinder.draw();
});

// Zones and masks

let stored = null; // as the node has them, or will once a push has reached it
let reported = null;
let saving = false;

function edited() {
  const of = (kind) => editor.shapes.filter((each) => each.kind === kind);
  return {
    zones: of("zone").map(({ name, points }) => ({ name: name.trim(), polygon: points })),
    masks: of("mask").map(({ points }) => points),
  };
}

/** The lists that differ from those in `base`. */
function changesTo(base) {
  return Object.fromEntries(Object.entries(edited()).filter(([key, list]) => JSON.stringify(list) !== JSON.stringify(base[key])));
}

const isUnsaved = () => Object.keys(changesTo(stored)).length > 0;

function shapesIn(lists) {
  const { zones, masks } = structuredClone(lists);
  return [
    ...zones.map(({ name, polygon }) => ({ kind: "zone", name, points: polygon })),
    ...masks.map((points) => ({ kind: "mask", points })),
  ];
}

function load() {
  editor.shapes = shapesIn(stored);
  editor.select(null);
}

/** Take in what was changed elsewhere since `before`, so that saving the edits here does not undo it. */
function merge(before) {
  const key = ({ kind, name, points }) => JSON.stringify([kind, name?.trim(), points]);
  const [was, is, here] = [shapesIn(before), shapesIn(stored), editor.shapes].map((each) => new Set(each.map(key)));
  editor.shapes = [
    ...editor.shapes.filter((each) => is.has(key(each)) || !was.has(key(each))),
    ...shapesIn(stored).filter((each) => !was.has(key(each)) && !here.has(key(each))),
  ];
  if (editor.shapes.includes(editor.selected)) editor.changed();
  else editor.select(null);
}

/** A change from elsewhere is shown at once, beside any edits. A refused push leaves those unsaved. */
function follow() {
  const text = byId("stored")?.dataset.shapes;
  const push = byId("stored")?.dataset.push;
  if (!text || byId("save").ariaBusy || (saving ? push === "running" : text === reported)) return;
  const edits = stored && ((saving && push !== "applied") || isUnsaved());
  const before = saving ? null : stored;
  [reported, stored, saving] = [text, JSON.parse(text), false];
  if (edits && before) merge(before);
  else if (edits || (editor.shapes.length && !isUnsaved())) showTools();
  else load();
}

const rows = new WeakMap();

function rowOf(shape) {
  if (rows.has(shape)) return rows.get(shape);
  const row = byId("shape-row").content.firstElementChild.cloneNode(true);
  row.classList.add(shape.kind);
  row.querySelector("[data-do=select]").addEventListener("click", () => {
    editor.select(shape);
    editor.focus();
    stage.scrollIntoView({ block: "nearest" });
  });
  row.querySelector("[data-do=delete]").addEventListener("click", () => {
    editor.remove(shape);
    byId("save").focus();
  });
  rows.set(shape, row);
  return row;
}

function hint() {
  if (editor.drawing) return "Drag out a rectangle, or tap each corner and then the first again.";
  if (!editor.selected) return "";
  return "Drag it or a corner; a small dot adds a corner. Or use Tab, the arrow keys and Delete.";
}

function showTools() {
  const { drawing, shapes, selected } = editor;
  const [list, wanted] = [byId("shape-list"), shapes.map(rowOf)];
  if (wanted.length !== list.children.length || wanted.some((row, place) => row !== list.children[place])) list.replaceChildren(...wanted);
  for (const shape of shapes) {
    const [row, title] = [rowOf(shape), editor.titleOf(shape)];
    row.classList.toggle("selected", shape === selected);
    row.querySelector("[data-do=delete]").ariaLabel = `Delete ${title}`;
    row.querySelector("bdi").textContent = title.trim() || "No name";
  }
  for (const kind of ["zone", "mask"]) {
    byId(`add-${kind}`).hidden = Boolean(drawing);
    byId(`add-${kind}`).disabled = shapes.filter((each) => each.kind === kind).length >= MAX_SHAPES;
  }
  byId("finish").hidden = byId("abandon").hidden = !drawing;
  byId("zone-name").hidden = selected?.kind !== "zone";
  if (selected?.kind === "zone" && byId("zone-name").value !== selected.name) byId("zone-name").value = selected.name;
  byId("chosen").hidden = byId("zone-name").hidden && !editor.canRemoveCorner;
  byId("remove-corner").hidden = !editor.canRemoveCorner;
  byId("unsaved").hidden = Boolean(drawing) || !isUnsaved();
  if (byId("how").textContent !== hint()) byId("how").textContent = hint();
}

function add(kind, event) {
  let number = 1;
  while (editor.shapes.some((each) => each.name === `zone ${number}`)) number++;
  editor.begin(kind, `zone ${number}`);
  if (event.detail) stage.scrollIntoView({ block: "nearest" });
  else editor.finish(); // the keyboard cannot tap corners
}

async function save() {
  const nameless = editor.shapes.find((each) => each.kind === "zone" && !each.name.trim());
  if (nameless) {
    nameless.name = "";
    editor.select(nameless);
    return byId("zone-name").reportValidity();
  }
  const [button, sent] = [byId("save"), structuredClone(edited())];
  if (button.ariaBusy) return;
  [button.ariaBusy, byId("refusal").textContent] = ["true", ""];
  try {
    await post(`${location.pathname}/shapes`, changesTo(stored));
    await refresh(["push", "stored"]);
    [stored, saving] = [sent, true];
    editor.select(null);
    byId("add-zone").focus({ preventScroll: true });
  } catch (error) {
    byId("refusal").textContent = error.message;
  }
  button.ariaBusy = null;
  follow();
}

editor.addEventListener("change", showTools);
editor.addEventListener("drawn", () => {
  if (editor.selected.kind === "mask") return editor.focus();
  byId("zone-name").focus();
  byId("zone-name").select();
});
byId("zone-name").addEventListener("input", ({ target }) => {
  editor.selected.name = target.value;
  editor.changed();
});
byId("zone-name").addEventListener("keydown", ({ key }) => key === "Enter" && editor.focus());
byId("add-zone").addEventListener("click", (event) => add("zone", event));
byId("add-mask").addEventListener("click", (event) => add("mask", event));
byId("finish").addEventListener("click", () => editor.finish());
byId("abandon").addEventListener("click", () => editor.abandon());
byId("remove-corner").addEventListener("click", () => editor.removeCorner());
byId("save").addEventListener("click", save);
byId("discard").addEventListener("click", () => {
  byId("refusal").textContent = "";
  load();
  byId("add-zone").focus();
});
document.addEventListener("keydown", ({ key }) => {
  if (key !== "Escape") return;
  if (editor.drawing) editor.abandon();
  else editor.select(null);
});
addEventListener("beforeunload", (event) => isUnsaved() && event.preventDefault());
document.addEventListener("refreshed", follow);
follow();
