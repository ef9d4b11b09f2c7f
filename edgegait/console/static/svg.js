// What the drawings over a camera's view share.

export function svg(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Points that are shares of the picture, as an attribute in the stage's own pixels. */
export function pointsOn(stage, points) {
  return points.map(([x, y]) => `${x * stage.clientWidth},${y * stage.clientHeight}`).join(" ");
}

export const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
