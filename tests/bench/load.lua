-- Sends prepared requests in turn. When the time is up it sends no more but waits for the replies
-- still owed, so that the outcome of every request is known.
local ffi = require("ffi")
ffi.cdef([[
  typedef struct { long seconds; long nanoseconds; } instant;
  int clock_gettime(int clock, instant *now);
  int getpid(void);
  int kill(int process, int signal);
]])
local MONOTONIC, SIGINT = 1, 2
local instant = ffi.new("instant")

local function now()
  ffi.C.clock_gettime(MONOTONIC, instant)
  return tonumber(instant.seconds) + tonumber(instant.nanoseconds) / 1e9
end

local requests, first, seconds, started, inspected, only_thread = {}
sent, answered, elapsed = 0, 0, 0

function setup(thread) only_thread = thread end

function init(arguments)
  local file = assert(io.open(arguments[1], "rb"))
  for length in file:lines() do requests[#requests + 1] = file:read(tonumber(length)) end
  first, seconds = tonumber(arguments[2]), tonumber(arguments[3])
  local rate, due = tonumber(arguments[4]), nil
  if rate > 0 then
    delay = function()
      due = (due or now()) + 1 / rate
      return math.max(0, (due - now()) * 1000)
    end
  end
end

local function stop_when_drained()
  if answered == sent then ffi.C.kill(ffi.C.getpid(), SIGINT) end
end

function request()
  if not inspected then -- wrk's first call only looks at the request
    inspected = true
    return requests[1]
  end
  started = started or now()
  if now() - started >= seconds then
    stop_when_drained()
    return ""
  end
  sent = sent + 1
  return requests[(first + sent - 1) % #requests + 1]
end

function response(status)
  answered, elapsed = answered + 1, now() - started
  local counter = "status_" .. status -- a global, for done() to fetch
  _G[counter] = (_G[counter] or 0) + 1
end

function done(_, latency)
  local counts = {}
  for status = 100, 599 do
    local count = only_thread:get("status_" .. status)
    if count then counts[#counts + 1] = string.format('"%d": %d', status, count) end
  end
  print(string.format(
    '{"sent": %d, "statuses": {%s}, "seconds": %f, "p50_ms": %f, "p99_ms": %f}',
    only_thread:get("sent"), table.concat(counts, ", "), only_thread:get("elapsed"),
    latency:percentile(50) / 1000, latency:percentile(99) / 1000))
end
