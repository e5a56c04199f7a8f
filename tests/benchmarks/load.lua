-- Sends the requests of a file in turn: a path, a tab and a body on each line.
-- A # in the body becomes a number that is never used twice.
local paths, heads, tails, sent = {}, {}, {}, 0
local run

function init(args)
  for line in io.lines(args[1]) do
    local path, head, tail = line:match("([^\t]*)\t([^#]*)#?(.*)")
    paths[#paths + 1], heads[#heads + 1], tails[#tails + 1] = path, head, tail
  end
  run = args[2]
end

function request()
  local index = sent % #paths + 1
  sent = sent + 1
  local body = tails[index] == "" and heads[index] or heads[index] .. run .. "-" .. sent .. tails[index]
  return wrk.format("POST", paths[index], nil, body)
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format(
    '\n{"requests": %d, "rate": %f, "median": %f, "p99": %f, "errors": %d}\n',
    summary.requests, summary.requests / summary.duration * 1e6,
    latency:percentile(50) / 1000, latency:percentile(99) / 1000,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
