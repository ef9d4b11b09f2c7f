// Makes an element like a newly rendered one, and leaves in place whatever can stay. So focus, typed text,
// the scroll position and open dialogs outlast an update.

const USERS_OWN = new Set(["open", "aria-busy"]);

export function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  } else if (!old.hasAttribute("data-keep") && !old.isEqualNode(fresh)) {
    patchAttributes(old, fresh);
    patchChildren(old, fresh);
  }
}

function patchAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !USERS_OWN.has(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value && !USERS_OWN.has(name)) old.setAttribute(name, value);
  }
}

function patchChildren(old, fresh) {
  const spare = new Map(); // by key, the old children in their order
  for (const child of old.childNodes) {
    if (isError(child)) continue; // the script's own
    if (!spare.has(keyOf(child))) spare.set(keyOf(child), []);
    spare.get(keyOf(child)).push(child);
  }
  const wanted = [...fresh.childNodes].map((child) => {
    const match = spare.get(keyOf(child))?.shift();
    if (match) patch(match, child);
    return match ?? child;
  });
  for (const unused of spare.values()) unused.forEach((child) => child.remove());
  // Moving an element takes its focus away, so the others move around the one that has it.
  let place = old.firstChild;
  for (const child of wanted) {
    while (place && isError(place)) place = place.nextSibling;
    if (child === place || child.contains(document.activeElement)) place = child.nextSibling;
    else old.insertBefore(child, place);
  }
}

const isError = (node) => node.classList?.contains("form-error");
const keyOf = (node) => `${node.nodeName}#${node.getAttribute?.("id") ?? ""}`;
