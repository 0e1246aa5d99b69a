// The sign-in page, and the page that passes by a cluster's origin while signing out.
const card = document.getElementById("sign-in");
const next = document.getElementById("next");

function destination() {
  const fields = document.querySelectorAll("form:first-of-type input[type=hidden]");
  const kept = [...fields].filter(({ name, value }) => value && ["to", "host", "state"].includes(name));
  return new URLSearchParams(kept.map(({ name, value }) => [name, value]));
}

// Someone may sign in in another tab. This one then goes on to its link.
async function followOtherTabs() {
  const response = await fetch("session");
  const status = response.status === 200 ? await response.json() : {};
  const isSignedIn = status.subject && !status.subject.startsWith("cert:");
  if (isSignedIn && status.state === "valid" && !status.renew) location.replace(`login?${destination()}`);
}

if (next) {
  location.replace(next.href + location.hash);
} else if (card.dataset.folder) {
  // Served at the gateway's root, which a proxy may show with or without its slash.
  location.replace(`${location.pathname.replace(/\/?$/, "/")}auth/login?${destination()}${location.hash}`);
} else {
  // No server sees the # part of an address, and it would be lost at the provider.
  for (const field of document.querySelectorAll("input[name=to]")) {
    if (!field.value.includes("#")) field.value = (field.value || "/") + location.hash;
  }
  for (const link of document.querySelectorAll("#again, #anonymous")) link.hash = location.hash;

  const automatic = document.querySelector("form[data-go]");
  if (automatic) automatic.submit();
  else if (!document.querySelector(".bad")) setInterval(() => followOtherTabs().catch(() => {}), 3000);
  // Back has brought this page from the browser's memory, with forms for a state that has passed.
  addEventListener("pageshow", (event) => event.persisted && location.replace(`login?${destination()}`));
}
