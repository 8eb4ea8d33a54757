-- Runs one command if every lock still has its ticket. With no command it
-- only checks.
--
-- KEYS  the locks, then the command's keys
-- ARGV  the number of locks, "1" if other commands share the transaction,
--       "<token><slot>" for each lock, then the command
--
-- A ticket that is still there is enough, whatever its expiry: nobody else is
-- granted until it has been dropped. One that shows as waiting was granted by
-- an earlier primary.

local call, sub, match = redis.call, string.sub, string.match
local n = ARGV[1] + 0
for i = 1, n do
  local key, ticket = KEYS[i], ARGV[i + 2]
  local token, at = sub(ticket, 1, 36), HEADER + (sub(ticket, 37) - 1) * SLOT
  local t = redis.pcall('GETRANGE', key, at, at + TOKEN + 35)
  local held = type(t) == 'string' and
    (sub(t, TOKEN + 1) == token and match(t, '^[hw]') or call('GETRANGE', key, 4, 39) == token)
  if not held then
    if type(t) == 'table' and not string.find(t.err, 'WRONGTYPE') then
      return t
    end
    return redis.error_reply('LATCHKEYLOST ' .. i)
  end
  -- Neither the key's expiry nor a full server may stop a transaction half
  -- way. A full server lets a script go on once it has written.
  local left = ARGV[2] == '1' and call('PTTL', key) or -1
  if left >= 0 then
    call('PEXPIRE', key, math.max(left, 50))
  end
end
if #ARGV == n + 2 then
  return 0
end

local reply = redis.pcall(unpack(ARGV, n + 3))
-- Lua rounds integers from 2^53, so read such a counter back as text.
if type(reply) == 'number' and math.abs(reply) >= 2 ^ 53 then
  local name = string.lower(ARGV[n + 3])
  if name == 'hincrby' then
    return call('HGET', ARGV[n + 4], ARGV[n + 5])
  elseif match(name, '^incr') or match(name, '^decr') then
    return call('GET', ARGV[n + 4])
  end
end
return reply
