// Everything works without this. It keeps a page up to date, sends each form once, and adds arrow keys to the calendar.

const address = new URL(location);
if (address.searchParams.has("token")) {
  // The cookie has it now, and addresses get copied.
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}

const main = document.querySelector("main");
const regions = (root) => [...root.querySelectorAll("[data-region]")];
const asSent = new Map(regions(main).map((region) => [region.id, region.innerHTML]));
const FOCUSABLE = "a[href], button, summary, [tabindex]";

function replace(region, fresh) {
  const all = (selector) => [...region.querySelectorAll(selector)];
  const identity = (element) => `${element.tagName} ${element.getAttribute("href") ?? element.value}`;
  const focused = region.contains(document.activeElement) && identity(document.activeElement);
  const open = all("details").map((details) => details.open);
  const scrolled = all(".log, .scroll").map((box) => [box.scrollLeft, box.scrollTop && box.scrollTop + box.scrollHeight]);
  region.replaceChildren(...fresh.childNodes);
  all("details").forEach((details, index) => (details.open = open[index] ?? details.open));
  // A log is anchored at its end. Someone who has scrolled back stays at the same line.
  all(".log, .scroll").forEach((box, index) => {
    const [left, top] = scrolled[index] ?? [0, 0];
    box.scrollTo(left, top && top - box.scrollHeight);
  });
  all(FOCUSABLE).find((element) => identity(element) === focused)?.focus({ preventScroll: true });
}

async function refresh() {
  const response = await fetch(location.href).catch(() => null);
  // The server has a new token, or the run was cleaned away. The page that says so comes back to this address.
  if ([403, 404].includes(response?.status)) return location.reload();
  document.getElementById("offline").hidden = Boolean(response?.ok);
  if (!response?.ok) return;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  let current = true;
  for (const fresh of regions(page)) {
    const region = document.getElementById(fresh.id);
    if (!region) return location.reload();
    if (asSent.get(fresh.id) === fresh.innerHTML) continue;
    const selection = getSelection();
    if (region.matches(":active") || (!selection.isCollapsed && region.contains(selection.anchorNode))) {
      current = false; // replacing it now would swallow a click, or what is being copied
      continue;
    }
    asSent.set(fresh.id, fresh.innerHTML);
    replace(region, fresh);
  }
  document.title = page.title;
  if (current) main.dataset.refresh = page.querySelector("main").dataset.refresh;
}

(async () => {
  while (main.dataset.refresh) {
    await new Promise((resolve) => setTimeout(resolve, main.dataset.refresh * 1000));
    if (!document.hidden) await refresh().catch(console.warn);
  }
})();

// A form with typed text is sent from here, so that the text stays whatever the answer is.
async function sendInPlace(form) {
  const response = await fetch(form.action, { method: "POST", body: new URLSearchParams(new FormData(form)) }).catch(() => null);
  if (response?.redirected) return location.assign(response.url);
  const text = response ? await response.text() : "";
  const answer = new DOMParser().parseFromString(text, "text/html");
  const banner = form.querySelector("[role=alert]");
  if (answer.getElementById("token")) {
    const link = Object.assign(document.createElement("a"), { href: location.href, target: "_blank", text: "Sign in again" });
    banner.replaceChildren("The server has a new token. ", link, ", and then send this form once more.");
  } else {
    const said = [...answer.querySelectorAll("main [role=alert]")].at(-1)?.textContent ?? (response?.status < 500 && text);
    banner.textContent = said || "The server does not answer. Try again in a moment.";
  }
  banner.hidden = false;
  banner.focus();
  form.ariaBusy = null;
}

addEventListener("submit", (event) => {
  const form = event.target;
  if (form.getAttribute("method") !== "post") return;
  if (form.ariaBusy) return event.preventDefault();
  form.ariaBusy = "true";
  if (!form.hasAttribute("data-in-place")) return;
  event.preventDefault();
  sendInPlace(form);
});

// The Back button may bring a page back just as it was left.
addEventListener("pageshow", () => document.querySelectorAll("form[aria-busy]").forEach((form) => (form.ariaBusy = null)));

addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -7, ArrowDown: 7 }[event.key];
  if (!step || event.altKey || event.metaKey || !event.target.matches(".days a")) return;
  const days = [...document.querySelectorAll(".days > :not(b)")];
  let index = days.indexOf(event.target) + step;
  while (days[index] && !days[index].href) index += step;
  days[index]?.focus();
  event.preventDefault();
});
