-- Sends the paths in a file in turn, checks every reply, and prints one line of JSON.
-- Arguments: the file, the method, the request body's size, and the reply's size.

local requests, sent, reply_size = {}, 0, nil
wrong, first_wrong = 0, ""

function init(args)
  local method, body_size = args[2], tonumber(args[3])
  -- Two bytes make the {} that Flink's client sends even with a GET.
  local body = body_size > 0 and "{" .. string.rep(" ", body_size - 2) .. "}" or nil
  for path in io.lines(args[1]) do
    requests[#requests + 1] = wrk.format(method, path, nil, body)
  end
  reply_size = tonumber(args[4])
end

function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end

function response(status, _, body)
  if status ~= 200 or #body ~= reply_size then
    wrong = wrong + 1
    if wrong == 1 then
      first_wrong = string.format("status %d, %d bytes: %s", status, #body, body:sub(1, 200))
    end
  end
end

local thread

function setup(only_thread)
  thread = only_thread
end

function done(summary, latency)
  local errors = summary.errors
  print(thread:get("first_wrong"))
  print(string.format(
    '{"requests":%d,"microseconds":%d,"p99":%d,"wrong":%d,"lost":%d}',
    summary.requests, summary.duration, latency:percentile(99), thread:get("wrong"),
    errors.connect + errors.read + errors.write + errors.timeout))
end
