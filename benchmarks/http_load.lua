-- For wrk: open a run, issue a hold on the one shared bound, release it, and again. Ids are random.
local ffi = require("ffi")
ffi.cdef("int clock_gettime(int, long *);")

local ready, sent_at, clock, threads = {}, {}, ffi.new("long[2]"), {}
-- wrk's own percentiles add requests that a pause kept from being sent. These are the real ones.
latencies = {}

local function now_ms()
  ffi.C.clock_gettime(1, clock)
  return tonumber(clock[0]) * 1e3 + tonumber(clock[1]) / 1e6
end

function setup(thread)
  table.insert(threads, thread)
end

local function id()
  return string.format("%08x%08x", math.random(0, 2^31 - 1), math.random(0, 2^31 - 1))
end

function init(arguments)
  math.randomseed(tonumber(arguments[2]))
  wrk.method = "POST"
  wrk.headers["Authorization"] = "Bearer " .. arguments[1]
  wrk.headers["Content-Type"] = "application/json"
end

function request()
  local run = id()
  local body = table.remove(ready) or
    '{"op":"set_plan","id":"p' .. run .. '","run":"' .. run .. '","principal":"u","revision":1}'
  sent_at[body:match('"id":"(%w+)"')] = now_ms()
  return wrk.format(nil, nil, nil, body)
end

function response(_, _, body)
  local kind, run = body:match('"id":"(%a)(%x+)"')
  if kind then
    table.insert(latencies, now_ms() - sent_at[kind .. run])
  end
  if kind == "p" then
    table.insert(ready, '{"op":"issue_hold","id":"h' .. run .. '","run":"' .. run ..
      '","principal":"u","revision":1,"branch":"a","tool_digest":"seat","input_digest":"in",' ..
      '"sandbox":"none","ttl_ms":3600000,"resource":"seats","amount":100,"unit":"EUR"}')
  elseif kind == "h" then
    table.insert(ready,
      '{"op":"confirm_release","id":"r' .. run .. '","hold":"h' .. run .. '","ref":"gone"}')
  end
end

function done(summary)
  local e, times = summary.errors, threads[1]:get("latencies")
  table.sort(times)
  local function share(part) return times[math.ceil(#times * part)] or 0 end
  io.write(string.format(
    '{"requests":%d,"seconds":%f,"errors":%d,"p50":%f,"p99":%f,"longest":%f}\n',
    summary.requests, summary.duration / 1e6, e.connect + e.read + e.write + e.status + e.timeout,
    share(0.5), share(0.99), share(1)))
end
