// The enrolment guide: its first two steps, which are one form, and the live view of the third.

import { Viewfinder } from "./viewfinder.js";

const guide = document.getElementById("guide");
const stage = document.getElementById("stage");

function show(step) {
  guide.dataset.step = step;
  for (const part of guide.querySelectorAll("[data-for]")) part.hidden = part.dataset.for !== step;
}

function go(step) {
  if (!guide.elements.consent.reportValidity()) return;
  show(step);
  guide.querySelector(`[data-for="${step}"] ${step === "1" ? "h2" : "input"}`).focus();
}

if (guide) {
  let step = "1";
  guide.addEventListener("click", ({ target }) => {
    if (!target.dataset.go) return;
    go(target.dataset.go);
    step = guide.dataset.step;
  });
  guide.elements.consent.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    guide.querySelector('[data-go="2"]').click();
  });
  document.addEventListener("refreshed", () => show(step)); // the server always renders the first
}

if (stage) new Viewfinder(stage);
