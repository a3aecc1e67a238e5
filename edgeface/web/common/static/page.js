"use strict";

const REQUEST_TIMEOUT_MS = 4000;
const DOUBLE_TAP_WINDOW_MS = 1000;
const POLL_INTERVAL_MS = 1500;
const TOAST_DURATION_MS = 10000;
const sleep = (durationMs) => new Promise((resolve) => setTimeout(resolve, durationMs));
const queryElements = (selector) => document.querySelectorAll(selector);

// Calls `step` every `intervalMs`, sequentially and only in a visible tab, to limit the door's CPU
// load.
async function pollWhileVisible(intervalMs, step) {
  for (;;) {
    await sleep(intervalMs);
    if (!document.hidden) await step();
  }
}

async function fetchSuccessfulResponse(url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
  if (response.status === 401) location.assign(location.href.split("#")[0]); // redirects to the login page
  if (!response.ok) throw new Error(response.statusText);
  return response;
}

// Replaces the HTML of `container` only when it changes, so that a click does not hit a detached
// element.
function pollFragment(container) {
  let previousHtml;
  pollWhileVisible(POLL_INTERVAL_MS, async () => {
    const html = await fetchSuccessfulResponse(container.dataset.refresh).then(
      (response) => response.text(), // rendered and escaped by the server
      () => '<p class="notice error">No response. Retrying…</p>',
    );
    if (html === previousHtml) return;
    container.innerHTML = previousHtml = html;
    updateCountdowns();
  });
}

// Removes a notice or a one-time secret when the server reports that its state has changed.
function pollExpiry(element) {
  pollWhileVisible(POLL_INTERVAL_MS, async () => {
    if (!element.isConnected) return;
    const options = { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) };
    const response = await fetch(element.dataset.expires, options).catch(() => null);
    if ([401, 404].includes(response?.status)) element.remove();
  });
}

// Countdowns use the server's clock, because the browser's clock may be skewed.
const clockOffsetMs = 1000 * document.body.dataset.serverTime - Date.now();
function updateCountdowns() {
  for (const element of queryElements("[data-countdown]")) {
    const seconds = Math.max(0, Math.round(element.dataset.countdown - (Date.now() + clockOffsetMs) / 1000));
    const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
    element.textContent = `${hours ? `${hours}h ` : ""}${minutes}m ${String(seconds % 60).padStart(2, "0")}s`;
  }
}

// Hides `image` when a frame request fails, so that a stale frame is not mistaken for a live one.
function pollLiveView(image) {
  const setLiveState = (isLive) => {
    image.hidden = !isLive;
    document.getElementById("live-view-error").hidden = isLive;
  };
  document.addEventListener("visibilitychange", () => (image.hidden = true));
  pollWhileVisible(200, async () => {
    image.src = `${image.dataset.source}?${Date.now()}`;
    const decoded = image.decode().then(() => true, () => false);
    setLiveState(await Promise.race([decoded, sleep(REQUEST_TIMEOUT_MS / 2).then(() => false)]));
    if (image.hidden) {
      await Promise.all([fetchSuccessfulResponse(image.dataset.source).catch(() => {}), sleep(1000)]);
    }
  });
}

// Uploads each file of `input` in its own request, so that results appear incrementally and fail
// independently.
async function uploadPhotos(input) {
  const resultList = document.getElementById("upload-results");
  const files = [...input.files];
  input.value = "";
  resultList.replaceChildren();
  for (const file of files) {
    const notice = resultList.appendChild(document.createElement("p"));
    const showResult = (severity, text) => {
      notice.className = `notice ${severity}`;
      notice.textContent = files.length > 1 ? `${file.name}: ${text}` : text;
    };
    showResult("info", "Checking…");
    if (file.size > input.dataset.maxBytes) {
      showResult("error", `Larger than the limit of ${input.dataset.maxBytes >> 20} MB.`);
      continue;
    }
    try {
      const body = new FormData();
      body.append("photo", file);
      const response = await fetch(input.dataset.upload, { method: "POST", body });
      if (response.status === 404) return location.reload(); // the page shows the error
      const result = await response.json();
      showResult(result.kept ? "success" : "error", result.verdict);
      document.getElementById("photos").innerHTML = result.photos;
    } catch {
      showResult("error", "The photo could not be sent. Try again.");
    }
  }
}

// Ignore the second click of a double tap: it would hit the next page's element at that position.
document.addEventListener("click", (event) => {
  const [x, y, tapTimeMs] = JSON.parse(sessionStorage.getItem("tap") ?? "[0, 0, 0]");
  const isSamePosition = Math.hypot(event.clientX - x, event.clientY - y) < 40;
  if (isSamePosition && Math.abs(Date.now() - tapTimeMs) < DOUBLE_TAP_WINDOW_MS) return event.preventDefault();
  if (event.detail && event.target.closest("form[method=post] button")) {
    sessionStorage.setItem("tap", JSON.stringify([event.clientX, event.clientY, Date.now()]));
  }
});

// Prevent duplicate submission while a form's request is pending.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  if (form.ariaBusy) return event.preventDefault();
  form.ariaBusy = "true";
  setTimeout(() => (form.ariaBusy = null), 2 * REQUEST_TIMEOUT_MS);
});
addEventListener("pageshow", () => queryElements("form").forEach((form) => (form.ariaBusy = null)));
// The back-forward cache would otherwise restore notices and secrets of an earlier state.
addEventListener("pagehide", () => queryElements("[data-expires], [role=status]").forEach((element) => element.remove()));

queryElements("[data-refresh]").forEach(pollFragment);
queryElements("[data-expires]").forEach(pollExpiry);
queryElements(".toast").forEach((toast) => setTimeout(() => toast.remove(), TOAST_DURATION_MS));
updateCountdowns();
setInterval(updateCountdowns, 500);
queryElements("#live").forEach(pollLiveView);
for (const input of queryElements("[data-upload]")) input.addEventListener("change", () => uploadPhotos(input));
for (const field of queryElements("[data-submits]")) field.addEventListener("change", () => field.form.submit());
// In a group or door fieldset, the "all" checkbox and the individual checkboxes are mutually
// exclusive.
document.addEventListener("change", ({ target }) => {
  if (target.type !== "checkbox" || !target.checked) return;
  for (const checkbox of target.closest("fieldset")?.querySelectorAll("input") ?? []) {
    if ((checkbox.value === "all") !== (target.value === "all")) checkbox.checked = false;
  }
});
for (const button of queryElements("[data-copy]")) {
  button.hidden = !navigator.clipboard;
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(document.getElementById(button.dataset.copy).textContent);
    button.textContent = "Copied";
  });
}
