// The Review page: each visit's time runs down, and a name that has just moved cannot be hit by mistake.

import { refresh } from "./console.js";

const STEADY_MS = 600;

const visits = () => [...document.querySelectorAll(".visit")];
const placeOf = (visit) => `${visit.offsetLeft} ${visit.offsetTop}`;
let places = new Map();

function notePlaces() {
  places = new Map(visits().map((visit) => [visit.id, placeOf(visit)]));
}

// A tap stores a walk under a name, so one that was aimed at another card must do nothing.
let movedAt = new Map();
document.addEventListener("refreshed", () => {
  const moved = visits().filter((visit) => places.size && places.get(visit.id) !== placeOf(visit));
  movedAt = new Map([...movedAt, ...moved.map((visit) => [visit.id, performance.now()])].slice(-100));
  notePlaces();
});
document.addEventListener(
  "click",
  (event) => {
    const since = movedAt.get(event.target.closest(".visit button")?.closest(".visit").id);
    if (event.detail && performance.now() - since < STEADY_MS) event.preventDefault();
  },
  true,
);
new ResizeObserver(notePlaces).observe(document.body);

setInterval(() => {
  const bars = [...document.querySelectorAll(".visit progress")];
  for (const bar of bars) bar.value = (Date.parse(bar.parentNode.querySelector("time").dateTime) - Date.now()) / 1000;
  if (bars.some((bar) => bar.value === 0) && !document.hidden) refresh(["review"]);
}, 2000);
