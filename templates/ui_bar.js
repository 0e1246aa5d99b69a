// Flink's UI shows a refused log as an empty one, and any failed call as a fault of the job.
// So the gateway's refusals are shown here, and a call that only needs a renewal is sent again.
{
  const session = flinkGatewaySession;
  const notice = document.querySelector("#flink-gateway [data-refusal]");
  const hide = () => (notice.hidden = true);
  notice.addEventListener("click", hide);
  addEventListener("hashchange", hide);

  // The gateway has sent nothing to Flink when it gives one of these.
  const SESSION_REASONS = ["session-ended", "login-required", "issuer-unavailable"];
  const MOST_TRIES = 4;
  const MOST_HELD = 50;
  // Taken before the UI's own scripts wrap them.
  const { open, send, setRequestHeader, addEventListener: listen } = XMLHttpRequest.prototype;
  const calls = new WeakMap();
  let held = 0;

  function sendAgain(request, call) {
    open.apply(request, call.target);
    for (const header of call.headers) setRequestHeader.apply(request, header);
    send.call(request, call.body);
  }

  async function holdUntilValid(request, call) {
    const place = ++held;
    await session.whenValid();
    held = 0;
    // After a long outage, one fresh page is kinder to Flink than all the calls that have piled up.
    if (place > MOST_HELD) session.leave();
    else sendAgain(request, call);
  }

  async function onLoad(event) {
    const reason = this.getResponseHeader("x-flink-gateway-error");
    if (!reason || !event.isTrusted) return;
    const call = calls.get(this);
    if (session.isSignedIn && SESSION_REASONS.includes(reason) && ++call.tries < MOST_TRIES) {
      event.stopImmediatePropagation();
      if (await session.check()) return sendAgain(this, call);
      if (call.isARead) return holdUntilValid(this, call);
      this.dispatchEvent(new ProgressEvent("load"));
    } else if (![401, 403].includes(this.status)) {
      return;
    }
    notice.textContent = JSON.parse(this.responseText).errors[0];
    notice.hidden = false;
  }

  XMLHttpRequest.prototype.open = function (...target) {
    // Flink's UI cancels a job with a GET.
    const isARead = target[0].toUpperCase() === "GET" && !/\/yarn-(cancel|stop)/.test(target[1]);
    calls.set(this, { target, isARead, headers: [], tries: 0 });
    listen.call(this, "load", onLoad);
    return open.apply(this, target);
  };
  XMLHttpRequest.prototype.setRequestHeader = function (...header) {
    calls.get(this).headers.push(header);
    return setRequestHeader.apply(this, header);
  };
  XMLHttpRequest.prototype.send = function (body) {
    const call = calls.get(this);
    call.body = body;
    if (!call.isARead) {
      session.countChange(1);
      listen.call(this, "loadend", () => session.countChange(-1), { once: true });
    }
    return send.call(this, body);
  };
}
