// The Settings form: rows come and go, and once it is edited no update may replace it.

import { confirmed, refresh } from "./console.js";

let added = 0;

const edited = () => document.querySelector(".editor[data-keep]");
const markEdited = (inside) => inside.closest(".editor")?.setAttribute("data-keep", "");

function addRow(button) {
  const template = button.closest(".setting").querySelector("template");
  const row = template.content.firstElementChild.cloneNode(true);
  const number = `new${++added}`;
  row.querySelector("input[type=hidden]").value = number;
  for (const input of row.querySelectorAll("[name]")) input.name = input.name.replace("/NEW/", `/${number}/`);
  template.before(row);
  row.querySelector("input:not([type=hidden])").focus();
}

function removeRow(button) {
  button.closest(".setting").querySelector("[data-add]").focus();
  button.closest(".entry").remove();
}

async function discard() {
  const form = edited();
  form.removeAttribute("data-keep");
  await refresh();
  form.reset();
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-add], [data-remove], [data-discard]");
  if (button?.matches("[data-discard]")) return discard();
  if (!button) return;
  markEdited(button);
  (button.matches("[data-add]") ? addRow : removeRow)(button);
});

document.addEventListener("input", ({ target }) => markEdited(target));

// Before the shared script sees it, and shows the other layer.
addEventListener(
  "input",
  async (event) => {
    const [choice, form] = [event.target, edited()];
    if (!form || !choice.closest(".pick")) return;
    event.stopPropagation();
    if (await confirmed("You have changes that are not pushed.", "Discard them", true)) {
      form.removeAttribute("data-keep");
      choice.form.requestSubmit();
    } else choice.value = form.elements.layer.value;
  },
  { capture: true },
);

document.addEventListener("sent", () => edited()?.removeAttribute("data-keep"));
addEventListener("beforeunload", (event) => edited() && event.preventDefault());
