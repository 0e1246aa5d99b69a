// Keeps an open page's session alive, and has the page tell the truth about it.
// src/auth/sign_in/renew.rs is the other end.
const flinkGatewaySession = (() => {
  const element = document.querySelector("[data-session-root]");
  const subject = element.dataset.subject ?? null;
  // A page that loads no data has no need of a session, so it only watches whose it is.
  const keepsAlive = !("passive" in element.dataset);
  const { fetch, setTimeout, clearTimeout } = window;
  const events = new EventTarget();
  let checking;
  let timer;
  let dueAt = 0;
  let isLeaving = false;
  let changesInFlight = 0;

  // Built from parts, since fetch refuses an address that has a login in it.
  const root = () => new URL(element.dataset.sessionRoot || "./", location.origin + location.pathname);

  function loginUrl() {
    const path = location.pathname.slice(root().pathname.length - 1);
    const query = new URLSearchParams();
    if (path === "/auth/login") {
      // A refusal on the way to a link, which is then in the query.
      const given = new URLSearchParams(location.search);
      for (const name of ["to", "host", "state"]) if (given.has(name)) query.set(name, given.get(name));
    } else {
      query.set("to", path + location.search);
    }
    return new URL(`auth/login?${query}${location.hash}`, root());
  }

  // Not a reload: the sign-in route never lands on an address that acts, such as yarn-cancel.
  function leave() {
    if (isLeaving) return;
    isLeaving = true;
    location.replace(loginUrl());
  }

  async function ask(route, options) {
    const signal = AbortSignal.timeout(20000);
    const response = await fetch(new URL(`auth/${route}`, root()), { ...options, signal });
    return response.status === 200 ? response.json() : undefined;
  }

  async function currentStatus() {
    const status = await ask("session");
    if (!status?.renew || !keepsAlive || status.subject !== subject) return status;
    // From a cluster's origin this goes by way of the gateway's, and its response cannot be read.
    const renewal = { method: "POST", mode: "no-cors", credentials: "include" };
    return (await ask("renew", renewal).catch(() => {})) ?? ask("session");
  }

  function showOutage(status) {
    const notice = element.querySelector("[data-session-notice]");
    if (!notice) return;
    const effect = status.state === "valid" ? "This page may stop updating." : "What you see is out of date.";
    notice.hidden = !(status.provider_down && keepsAlive);
    notice.textContent = `The identity provider does not respond, so your session cannot be checked. ${effect}`;
  }

  // Gives whether requests are now served as the one whom the page names.
  async function checkOnce() {
    // If the gateway does not respond, the page's own requests will say so.
    const status = await currentStatus().catch(() => {});
    const pause = status?.pause ?? 5000;
    dueAt = Date.now() + pause;
    clearTimeout(timer);
    timer = setTimeout(check, pause);
    if (!status) return false;

    if (status.subject !== subject || (status.state === "ended" && (subject || keepsAlive))) {
      document.body.replaceChildren();
      leave();
      return false;
    }
    showOutage(status);
    // This browser gives the gateway's cookies only to a page, so the page itself has to go there.
    const needsAVisit = status.state === "due" && keepsAlive && !status.provider_down;
    if (needsAVisit && changesInFlight === 0) leave();
    if (status.state === "valid") events.dispatchEvent(new Event("valid"));
    return status.state === "valid";
  }

  function check() {
    checking ??= checkOnce().finally(() => (checking = undefined));
    return checking;
  }

  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[data-sign-in]");
    if (!link) return;
    const url = loginUrl();
    url.searchParams.set("choose", "true");
    link.href = url;
  });
  for (const type of ["focus", "pageshow"]) addEventListener(type, check);
  document.addEventListener("visibilitychange", () => document.hidden || check());

  return {
    isSignedIn: subject !== null,
    check,
    leave,
    // Before a request, since a tab that has slept may have missed its renewal.
    ready: () => (Date.now() >= dueAt ? check() : undefined),
    whenValid: () => new Promise((resolve) => events.addEventListener("valid", resolve, { once: true })),
    // A change that is under way, such as an upload, is not cut off for a mere renewal.
    countChange: (step) => (changesInFlight += step),
  };
})();
