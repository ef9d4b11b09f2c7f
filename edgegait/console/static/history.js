// A day is the browser's, so the server is told its time zone.

import { refresh } from "./console.js";

const cookie = `edgegait-zone=${Intl.DateTimeFormat().resolvedOptions().timeZone}`;
const YEAR_S = 365 * 86400;

if (!document.cookie.split("; ").includes(cookie)) {
  document.cookie = `${cookie}; path=/; max-age=${YEAR_S}; samesite=lax`;
  refresh();
}
