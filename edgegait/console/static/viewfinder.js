// A node's live view: boxes, foot paths, and the picture where the node allows one.

import { on, post } from "./console.js";
import { clamp, pointsOn, svg } from "./svg.js";

const RENEW_MS = 10000; // the node stops by itself 25 s after the last request
const SILENT_MS = 3000;
const PICTURE_MS = { busy: 150, empty: 2000 };
const TRAIL_POINTS = 150;
const KEPT_PATHS = 4;

/** Sends `aimed` with each message of the node. It asks only while its stage is on a page that is in view. */
export class Viewfinder extends EventTarget {
  showPicture = true;
  #stage;
  #url;
  #latest = null;
  #heardAt = -Infinity;
  #error = null;
  #awake = null;
  #trails = new Map(); // of the feet, by track
  #paths = []; // of the latest walks, newest first
  #picturedAt = -Infinity;
  #picturedBusy = false; // so that no walker stays in the picture after they have left
  #fetchingPicture = false;

  constructor(stage) {
    super();
    this.#stage = stage;
    this.#url = `/aim/${encodeURIComponent(stage.dataset.node)}`;
    this.#shape(...stage.dataset.size.split(" "));
    on(`aim/${stage.dataset.node}`, (data) => this.#hear(data));
    // A node that has come back knows nothing of the last request.
    for (const channel of [`node/${stage.dataset.node}`, "broker"]) on(channel, () => this.#isLive || this.#renew());
    document.addEventListener("visibilitychange", () => this.#renew());
    setInterval(() => this.#renew(), RENEW_MS);
    setInterval(() => this.#isLive || this.draw(), 1000);
    new ResizeObserver(() => this.draw()).observe(stage);
    this.#renew();
  }

  get #isLive() {
    return performance.now() - this.#heardAt < SILENT_MS;
  }

  #renew() {
    if (document.hidden || !this.#stage.isConnected) return this.#awake?.release();
    post(`${this.#url}/watch`).catch(() => {}); // the page says itself when the broker or the console is away
    // Whoever is on a ladder has no hand to wake the phone with. A browser may refuse.
    if (this.#awake?.released !== false) navigator.wakeLock?.request().then((lock) => (this.#awake = lock), () => {});
  }

  #shape(width, height) {
    this.#stage.style.setProperty("--aspect", width / height);
  }

  #hear(data) {
    this.#error = data.error;
    if (data.error) return this.draw();
    [this.#latest, this.#heardAt] = [data, performance.now()];
    this.#shape(data.width, data.height);
    const trail = ({ track, box: [left, , right, bottom] }) => [...(this.#trails.get(track) ?? []), [(left + right) / 2, bottom]];
    this.#trails = new Map(data.tracks.map((each) => [each.track, trail(each).slice(-TRAIL_POINTS)]));
    this.#paths = [...data.walks.filter((each) => each.path.length > 1).reverse(), ...this.#paths].slice(0, KEPT_PATHS);
    this.#fetchPicture();
    this.draw();
    this.dispatchEvent(new CustomEvent("aimed", { detail: data }));
  }

  async #fetchPicture() {
    const { snapshots, tracks } = this.#latest;
    const due = performance.now() - this.#picturedAt > PICTURE_MS[tracks.length || this.#picturedBusy ? "busy" : "empty"];
    if (!snapshots || !this.showPicture || !due || this.#fetchingPicture || !this.#stage.isConnected) return;
    const image = this.#stage.querySelector("img");
    this.#fetchingPicture = true;
    [this.#picturedAt, this.#picturedBusy] = [performance.now(), tracks.length > 0];
    try {
      image.src = `data:image/jpeg;base64,${(await post(`${this.#url}/picture`)).jpeg}`;
    } catch {
      image.removeAttribute("src"); // the next message tells whether pictures are still allowed
    }
    this.#fetchingPicture = false;
    this.draw();
  }

  draw() {
    const stage = this.#stage;
    const live = this.#isLive;
    const image = stage.querySelector("img");
    const label = stage.querySelector("#stage-state");
    image.hidden = !(live && this.showPicture && this.#latest.snapshots && image.src);
    label.classList.toggle("live", live);
    if (this.#error) label.textContent = `No live view: ${this.#error}`;
    else if (live) label.textContent = this.#latest.tracks.length ? "Live" : "Live · nobody in view";
    else if (this.#latest) label.textContent = "No signal";
    const paths = this.#paths.map(({ path, tone }, age) => this.#path(path, tone, 1 - age / KEPT_PATHS));
    const tracks = live ? this.#latest.tracks.map((each) => this.#track(each)) : [];
    stage.querySelector("#tracks").replaceChildren(...paths.reverse(), ...tracks);
  }

  #path(path, tone, opacity) {
    const [cx, cy] = pointsOn(this.#stage, path.slice(-1)).split(",");
    const line = svg("polyline", { points: pointsOn(this.#stage, path) });
    return svg("g", { class: `path ${tone}`, opacity }, line, svg("circle", { cx, cy, r: 5 }));
  }

  #track({ track, box: [left, top, right, bottom], height_px, people, person }) {
    const { clientWidth: width, clientHeight: height } = this.#stage;
    const tone = !people ? "plain" : height_px < this.#latest.good_px ? "warn" : "ok";
    const text = [person ?? (people > 1 ? `${people} people` : null), `${height_px} px`].filter(Boolean).join(" · ");
    const margin = Math.min(4 * text.length + 4, width / 2);
    const x = clamp(((left + right) / 2) * width, margin, width - margin);
    const size = { width: (right - left) * width, height: (bottom - top) * height };
    return svg(
      "g",
      { class: `track ${tone}` },
      svg("polyline", { points: pointsOn(this.#stage, this.#trails.get(track)) }),
      svg("rect", { x: left * width, y: top * height, ...size, rx: 4 }),
      svg("text", { x, y: Math.max(top * height - 7, 16), "text-anchor": "middle" }, text),
    );
  }
}
