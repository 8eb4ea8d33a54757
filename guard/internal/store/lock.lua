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

local call, sub, format, match = redis.call, string.sub, string.format, string.match
local verb, ttl, who = ARGV[1], ARGV[2], ARGV[4]
local n = #ARGV - 5
local now, base, block = nil, 0, 0
local rest = {} -- indexes left for the general path

-- A quorum has chosen these fences: no later ticket here may get a lower one.
if verb == 'F' or verb == 'f' then
  local highest = tonumber(call('GET', KEYS[n + 1]) or 0) or 0
  for i = 1, n do
    highest = math.max(highest, match(ARGV[i + 5], ' (%d+)$') + ARGV[3] - 1)
  end
  call('SET', KEYS[n + 1], format('%d', highest))
end

-- Capital verbs first try the short form. They come before any function is
-- defined, because Redis builds those again on every call.

if verb == 'A' or verb == 'a' then
  local time = call('TIME')
  base, block = time[1] * 1000000 + time[2], ARGV[3] + 0
  now = (base - base % 1000) / 1000
  -- The counter is written first: a server that refuses writes fails here,
  -- before any lock is touched. '%d' keeps all 16 digits; tostring does not.
  local last = tonumber(call('SET', KEYS[n + 1], format('%d', base + block * n - 1), 'GET') or 0) or 0
  if last >= base then
    base = last + 1
    call('SET', KEYS[n + 1], format('%d', last + block * n))
  end
  local tail = format(' %d %d ', now, base) .. who
  for i = 1, n do
    if verb == 'a' or not call('SET', KEYS[i], 'lk1=' .. ARGV[i + 5] .. tail, 'NX', 'PX', ttl) then
      rest[#rest + 1] = i
    end
  end
elseif verb == 'X' or verb == 'R' or verb == 'F' then
  local values, mine, count = call('MGET', unpack(KEYS, 1, n)), {}, 0
  for i = 1, n do
    local value, ticket = values[i], ARGV[i + 5]
    if not value or sub(value, 5, 40) ~= (#ticket == 36 and ticket or sub(ticket, 1, 36)) then
      rest[#rest + 1] = i
    elseif verb == 'X' then
      count = count + 1
      mine[count] = KEYS[i]
    elseif verb == 'F' then
      local start, finish = match(value, '^(%S+ %d+ )%d+(.*)$')
      call('SET', KEYS[i], start .. match(ticket, ' (%d+)$') .. finish, 'PX', ttl)
    else
      call('PEXPIRE', KEYS[i], ttl)
      if #ticket > 36 and sub(value, 5, #ticket + 4) ~= ticket then
        call('SET', KEYS[i], 'lk1=' .. ticket .. match(value, ' .*'), 'PX', ttl)
      end
    end
  end
  if count > 0 then
    call('DEL', unpack(mine))
  end
else
  for i = 1, n do
    rest[i] = i
  end
end

if #rest == 0 then
  return base
end

