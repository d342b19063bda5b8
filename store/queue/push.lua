-- Decide each request of a parcel, and queue those that pass, in one atomic step.
-- Nothing is written until all are decided, so a refused request uses up no allowance.
local queue, parcels, closed, usage, store, mirror, idle = unpack(KEYS)
local terms, offers = cmsgpack.unpack(ARGV[1]), cmsgpack.unpack(ARGV[2])
local id, durable, payload = ARGV[3], ARGV[4] == '1', ARGV[5]

local VALUE_LENGTH = 16 -- hex digits
local VALUES_KEPT = 500000 -- for each credential; the longest unused are forgotten first
local VALUES_KEPT_S = 90 * 86400
local VALUE_REFRESH_S = 3600
local HANDED_BYTES_MAX = 65536
local STRIDE = 1000 -- unpack() fails on a few thousand arguments

redis.set_repl(redis.REPL_NONE)
local state = redis.call('MGET', closed, store, mirror, idle)
local mirror_id = state[3] or ''

local function deny_all(reason, detail)
  local denials = {}
  for index = 1, #offers do denials[index] = {index - 1, reason, 0, detail} end
  return {mirror_id, denials}
end

if state[1] then return deny_all('closed', state[1]) end
local owner = state[2] and string.match(state[2], '^[^:]*') -- "<store id>:<writer id>"
if owner and owner ~= terms.store_id then return deny_all('stale', '') end

local slots, bytes = terms.slots, terms.bytes
local public_slots, public_bytes = terms.public_slots, terms.public_bytes
for _, ticket in ipairs(redis.call('LRANGE', queue, 0, -1)) do
  local size, flags = string.match(ticket, '^[^:]*:%d*:%d*:(%d+):(.*)')
  size = tonumber(size) or 0
  slots, bytes = slots - 1, bytes - size
  if terms.public and flags and string.find(flags, 'p', 1, true) then
    public_slots, public_bytes = public_slots - 1, public_bytes - size
  end
end

local now_s
local function clock_s()
  if not now_s then
    local time = redis.call('TIME')
    now_s = time[1] + time[2] / 1e6
  end
  return now_s
end

-- An allowance is a debt that drains at `count` per period.
local allowances = {}
local function allowance(kind, credential, limit)
  local key = terms.limits_prefix .. kind .. credential
  if not allowances[key] then
    local per_s, debt, stored = limit[1] / limit[2], 0, redis.call('GET', key)
    if stored then
      local was, at_s = struct.unpack('<dd', stored)
      debt = math.max(0, was - math.max(0, clock_s() - at_s) * per_s)
    end
    allowances[key] = {count = limit[1], per_s = per_s, debt = debt}
  end
  return allowances[key]
end

-- A cost above the whole allowance passes once there is no debt at all.
local function wait_ms(account, cost)
  local excess = account.debt + math.min(cost, account.count) - account.count
  return cost > 0 and excess > 0 and math.ceil(excess / account.per_s * 1000) or 0
end

local function charge(account, cost)
  account.debt = account.debt + cost
  account.charged = account.charged or cost > 0
end

-- Give how many values are new, and those whose time of last use has to be written.
local sent = {}
local function sift(key, values)
  local just_sent, new_count, touched = sent[key] or {}, 0, {}
  for start = 1, #values, VALUE_LENGTH * STRIDE do
    local asked = {}
    for at = start, math.min(#values, start + VALUE_LENGTH * STRIDE - 1), VALUE_LENGTH do
      local value = string.sub(values, at, at + VALUE_LENGTH - 1)
      if not just_sent[value] then asked[#asked + 1] = value end
    end
    if #asked > 0 then
      for index, used_s in ipairs(redis.call('ZMSCORE', key, unpack(asked))) do
        if not used_s then new_count = new_count + 1 end
        if not used_s or clock_s() - used_s > VALUE_REFRESH_S then
          touched[#touched + 1] = asked[index]
        end
      end
    end
  end
  return new_count, touched
end

local used_bytes = terms.storage_limit and tonumber(redis.call('HGET', usage, terms.path) or 0)

local function decide(credential, size, cost, rate_limit, values_limit, values, frees_storage)
  if used_bytes and used_bytes >= terms.storage_limit and not frees_storage then
    return 'storage', used_bytes
  end
  local rate = rate_limit and allowance('rate:', credential, rate_limit)
  local rate_wait_ms = rate and wait_ms(rate, cost) or 0
  local novelty, seen_key, new_count, touched
  if values_limit and #values > 0 then
    seen_key = terms.limits_prefix .. 'seen:' .. credential
    new_count, touched = sift(seen_key, values)
    novelty = new_count > 0 and allowance('new_values:', credential, values_limit)
    local novelty_wait_ms = novelty and wait_ms(novelty, new_count) or 0
    if novelty_wait_ms > rate_wait_ms then return 'new_values', novelty_wait_ms end
  end
  if rate_wait_ms > 0 then return 'rate', rate_wait_ms end
  if terms.public and (public_slots < 1 or public_bytes < size) then return 'public_full', 0 end
  if slots < 1 or bytes < size then return 'full', 0 end

  slots, bytes = slots - 1, bytes - size
  public_slots, public_bytes = public_slots - 1, public_bytes - size
  if rate then charge(rate, cost) end
  if novelty then charge(novelty, new_count) end
  for _, value in ipairs(touched or {}) do
    sent[seen_key] = sent[seen_key] or {}
    sent[seen_key][value] = true
  end
end

local tickets, denials = {}, {}
local flags = (durable and 'd' or '') .. (terms.public and 'p' or '')
for index, offer in ipairs(offers) do
  local reason, amount = decide(unpack(offer, 1, 7))
  if reason then
    denials[#denials + 1] = {index - 1, reason, amount, ''}
  else
    tickets[#tickets + 1] = string.format('%s:%d:%d:%s', id, index - 1, offer[2], flags)
  end
end
if #tickets == 0 then return {mirror_id, denials} end

-- Redis refuses a script's writes (out of memory, read-only, disk full) at the first or never.
if durable then redis.set_repl(redis.REPL_ALL) end
local stored = redis.pcall('HSET', parcels, id, payload)
if type(stored) == 'table' then return deny_all('closed', 'Redis refuses writes: ' .. stored.err) end
redis.call('RPUSH', queue, unpack(tickets))
redis.set_repl(redis.REPL_NONE)

for key, account in pairs(allowances) do
  if account.charged then
    local drained_ms = string.format('%d', math.ceil(account.debt / account.per_s * 1000) + 1)
    redis.call('SET', key, struct.pack('<dd', account.debt, clock_s()), 'PX', drained_ms)
  end
end
for key, values in pairs(sent) do
  local used_s = string.format('%d', clock_s())
  for value in pairs(values) do redis.call('ZADD', key, used_s, value) end
  redis.call('ZREMRANGEBYRANK', key, 0, -VALUES_KEPT - 1)
  redis.call('EXPIRE', key, VALUES_KEPT_S)
end

-- A busy writer comes back by itself. An idle one is woken, and handed a small parcel on the way,
-- which saves it a round trip. The tickets stay in the queue until it is logged, like all others.
if state[4] then
  redis.call('DEL', idle)
  local handed = #payload <= HANDED_BYTES_MAX and {state[4], table.concat(tickets, ' '), payload}
  redis.call('PUBLISH', terms.wake, handed and table.concat(handed, '\n') or '')
end
return {mirror_id, denials}
