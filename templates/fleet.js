// The server does the searching and rendering; this only swaps in its latest page.
const box = document.querySelector("input[name=q]");
const offline = document.getElementById("offline");
let latest = 0;
let timer;

async function refresh() {
  const turn = ++latest;
  const url = new URL(location.pathname + location.search, location.origin);
  if (box.value) url.searchParams.set("q", box.value);
  else url.searchParams.delete("q");
  let main = null;
  try {
    const reply = await fetch(url, { signal: AbortSignal.timeout(10000) });
    if (reply.ok) main = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("main");
  } catch {
    // Shown as the notice below.
  }
  if (turn !== latest) return;
  offline.hidden = main !== null;
  const shown = document.querySelector("main");
  if (main && main.innerHTML !== shown.innerHTML) {
    // Someone tabbing through the links keeps their place.
    const focused = shown.contains(document.activeElement) && document.activeElement.getAttribute("href");
    shown.replaceWith(main);
    [...main.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused)?.focus({ preventScroll: true });
  }
  history.replaceState(null, "", url.search || location.pathname);
  schedule(5000);
}

function schedule(delay) {
  clearTimeout(timer);
  timer = setTimeout(() => (document.hidden ? schedule(1000) : refresh()), delay);
}

box.addEventListener("input", () => schedule(150));
schedule(5000);
