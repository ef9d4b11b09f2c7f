// Writes each <time data-form> in the browser's own zone and language.

const FORMATS = {
  clock: new Intl.DateTimeFormat(undefined, { timeStyle: "short" }),
  day: new Intl.DateTimeFormat(undefined, { dateStyle: "medium" }),
  full: new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" }),
};

function span(seconds) {
  if (seconds < 60) return `${Math.floor(seconds)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 2 * 86400) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} days`;
}

function written(time, form) {
  const past = (Date.now() - time) / 1000;
  if (form === "ago") return past < 10 ? "just now" : `${span(past)} ago`;
  if (form === "left") return past >= 0 ? "no time left" : `${span(-past)} left`;
  return FORMATS[form].format(time);
}

export function writeTimes(root, selector = "time[data-form]") {
  for (const element of root.querySelectorAll(selector)) {
    const time = new Date(element.dateTime);
    if (Number.isNaN(time.valueOf())) continue;
    const text = written(time, element.dataset.form);
    if (element.textContent !== text) element.textContent = text;
    element.title ||= FORMATS.full.format(time);
  }
}

setInterval(() => writeTimes(document, "time[data-form=ago], time[data-form=left]"), 1000);
