#!lua flags=allow-oom
-- The writer's turn at the queue: remove what it has logged, answer it, and look at what is next.
-- Parcels are removed by name, never by position, since Redis may have lost some meanwhile.
--
-- KEYS: store, queue, parcels, closed, usage, proposals, commands, idle
-- ARGV: owner, why pushes are refused or "", msgpack {logged parcel names, messages, usage},
--       the name of this turn
local INLINE_BYTES = 65536 -- Lua copies and hashes every string, so large parcels go around it

if redis.call('GET', KEYS[1]) ~= ARGV[1] then
  return false
end
local names, messages, usage = unpack(cmsgpack.unpack(ARGV[3]))

for path, bytes in pairs(usage) do
  redis.call('HSET', KEYS[5], path, bytes)
end
if (redis.call('GET', KEYS[4]) or '') ~= ARGV[2] then
  if ARGV[2] == '' then redis.call('DEL', KEYS[4]) else redis.call('SET', KEYS[4], ARGV[2]) end
end

local logged = {}
for _, name in ipairs(names) do
  logged[name] = true
end
local waiting, parcels, seen, inline_bytes = {}, {}, {}, 0
for _, ticket in ipairs(redis.call('LRANGE', KEYS[2], 0, -1)) do
  local name, flags = string.match(ticket, '^(%w+:%d+):%d+:%d+:(%a*)$')
  if not name or logged[name] then
    -- Only what went into the append-only file has to be taken out of it.
    redis.set_repl(name and not string.find(flags, 'd') and redis.REPL_NONE or redis.REPL_ALL)
    redis.call('LREM', KEYS[2], 1, ticket)
    if name and not seen[name] then
      redis.call('HDEL', KEYS[3], name)
    end
  else
    waiting[#waiting + 1] = ticket
    if not seen[name] and inline_bytes <= INLINE_BYTES then
      inline_bytes = inline_bytes + redis.call('HSTRLEN', KEYS[3], name)
      if inline_bytes <= INLINE_BYTES then
        parcels[#parcels + 1] = redis.call('HGET', KEYS[3], name) or ''
      end
    end
  end
  if name then seen[name] = true end
end

redis.set_repl(redis.REPL_NONE)
if #waiting == 0 then redis.call('SET', KEYS[8], ARGV[4]) else redis.call('DEL', KEYS[8]) end
for channel, message in pairs(messages) do
  redis.call('PUBLISH', channel, message)
end
return {table.concat(waiting, ' '), parcels, redis.call('EXISTS', KEYS[6], KEYS[7])}
