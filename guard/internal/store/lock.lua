-- Applies one verb to each key. Mutex, read/write lock and semaphore differ
-- only in their limit: 1, 0 (none) or n.
--
-- KEYS  the locks, then the fence counter if the verb draws on it
-- ARGV  verb, lease in ms, fences for each ticket, "limit inbox owner",
--       "minimum-hold callers flags channel-prefix", then one ticket for each
--       lock: "<token><note>[ slot fence]"
--
-- The reply is a fence, then seven values for each lock that has more to say
-- than "done, in the short form": its index, status, slot, fence, count, ms
-- until it is worth asking again, and the holder's note.
--
-- Capital verbs first try the short form. That is this file. It defines no
-- function, because Redis builds those again on every call.

local call, sub, format, match = redis.call, string.sub, string.format, string.match
local verb, ttl, who = ARGV[1], ARGV[2], ARGV[4]
local n, keys = #ARGV - 5, KEYS
local now, base, block = nil, 0, 0
local rest = {} -- indexes left for the general path

-- On a cluster, declared keys must share a slot. To batch across slots they
-- follow the tickets instead, with a counter for each. The node still checks
-- each command, and whatever it refuses is handed back to be sent alone:
-- the reply is then a fence and a list of those indexes.
local spread = #KEYS == 0
if spread then
  n = n / (verb == 'A' and 3 or 2)
  keys, call = { unpack(ARGV, n + 6) }, redis.pcall
end

-- A quorum has chosen these fences: no later ticket here may get a lower one.
if verb == 'F' or verb == 'f' then
  local highest = tonumber(call('GET', keys[n + 1]) or 0) or 0
  for i = 1, n do
    highest = math.max(highest, match(ARGV[i + 5], ' (%d+)$') + ARGV[3] - 1)
  end
  call('SET', keys[n + 1], format('%d', highest))
end

if verb == 'A' or verb == 'a' then
  local time = redis.call('TIME')
  base, block = time[1] * 1000000 + time[2], ARGV[3] + 0
  now = (base - base % 1000) / 1000
  -- The counter is written first: a server that refuses writes fails here,
  -- before any lock is touched. '%d' keeps all 16 digits; tostring does not.
  local top = format('%d', base + block * (spread and 1 or n) - 1)
  local last = not spread and tonumber(call('SET', keys[n + 1], top, 'GET') or 0) or 0
  if last >= base then
    base = last + 1
    call('SET', keys[n + 1], format('%d', last + block * n))
  end
  local tail, raised = format(' %d %d ', now, base) .. who, spread and {}
  for i = 1, n do
    local short = verb == 'A'
    if spread and not raised[keys[n + i]] then
      last = call('SET', keys[n + i], top, 'GET')
      short = not last or (tonumber(last) or base) < base
      raised[keys[n + i]] = short
      if not short and type(last) == 'string' then
        call('SET', keys[n + i], last)
      end
    end
    local set = short and call('SET', keys[i], 'lk1=' .. ARGV[i + 5] .. tail, 'NX', 'PX', ttl)
    if not set or set.err then
      rest[#rest + 1] = i
    end
  end
elseif verb == 'X' or verb == 'R' or verb == 'F' then
  local values, mine = not spread and call('MGET', unpack(keys, 1, n)), {}
  for i = 1, n do
    local key, ticket, failed = keys[i], ARGV[i + 5], false
    local value = spread and call('GET', key) or values and values[i]
    if not value or spread and type(value) == 'table' or sub(value, 5, 40) ~= (#ticket == 36 and ticket or sub(ticket, 1, 36)) then
      failed = true
    elseif verb == 'X' and spread then
      failed = call('DEL', key) ~= 1
    elseif verb == 'X' then
      mine[#mine + 1] = key
    elseif verb == 'F' then
      local start, finish = match(value, '^(%S+ %d+ )%d+(.*)$')
      call('SET', key, start .. match(ticket, ' (%d+)$') .. finish, 'PX', ttl)
    else
      failed = call('PEXPIRE', key, ttl) ~= 1
      if #ticket > 36 and sub(value, 5, #ticket + 4) ~= ticket then
        call('SET', key, 'lk1=' .. ticket .. match(value, ' .*'), 'PX', ttl)
      end
    end
    if failed then
      rest[#rest + 1] = i
    end
  end
  if #mine > 0 then
    call('DEL', unpack(mine))
  end
else
  for i = 1, n do
    rest[i] = i
  end
end

if #rest == 0 then
  return base
elseif spread then
  return { base, rest }
end

