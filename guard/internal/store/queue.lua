-- The queue of one key, for lock.lua's general path.
--
-- A slot is free (f), waiting (w), held (h), revoked (r), or kept for its
-- minimum hold (k); the last three count as holders. Waiters are linked both
-- ways in arrival order, and free slots one way.

local MAX_SLOTS = 32768

if not now then
  local time = call('TIME')
  now = time[1] * 1000 + (time[2] - time[2] % 1000) / 1000
end
local keep, callers, flags, channel = match(ARGV[5], '^(%d+) (%d+) (%a*) (.*)$')
keep, callers = keep + 0, callers + 0

local key, dirty
-- The header. No holder expires before `due`, and no ticket after `last`.
-- `unsure` is 1 once a ticket has expired: see promote.
local holders, limit, newest, waiting, head, tail, free, slots, due, last, unsure
local HEAD = 'lk1+%5d %5d %5d %9d %5d %5d %5d %5d %13d %13d %d\n'

local function header()
  return format(HEAD, holders, limit, newest, waiting, head, tail, free, slots, due, last, unsure)
end

local function record(state, since, prev, expiry, count, fence, note, token, owner)
  local s = format('%s%13d %5d %5d %13d %13d %6d %16d %-48s %s', state, since, 0, prev, expiry, 0, count, fence, note, token) .. owner
  return s .. string.rep(' ', SLOT - 1 - #s) .. '\n'
end

local function expiryOf(t)
  local lease, kept = sub(t, EXPIRY + 1, EXPIRY + 13) + 0, sub(t, KEEP + 1, KEEP + 13) + 0
  return lease > kept and lease or kept
end

local function number(t, field)
  return sub(t, field + 1, field + 6) + 0
end

local function get(slot)
  local at = HEADER + (slot - 1) * SLOT
  return call('GETRANGE', key, at, at + OWNER - 1)
end

-- A full server refuses SET and SETRANGE unless the script has already
-- written. It never refuses PEXPIRE. The floor keeps the key from vanishing
-- in the middle of the script.
local wrote = base > 0
local function touch()
  dirty, wrote = true, true
  call('PEXPIRE', key, format('%d', math.max(last - now, 20)))
end

local function put(slot, field, text)
  if not wrote then
    touch()
  end
  dirty = true
  call('SETRANGE', key, HEADER + (slot - 1) * SLOT + field, text)
end

local function extend(expiry)
  if expiry > last then
    last = expiry
    touch()
  end
end

-- Publishing may be denied, and there is no rollback: waiters then poll.
local function publish(t, kind, note)
  redis.pcall('PUBLISH', channel .. sub(t, INBOX + 1, INBOX + 16), kind .. sub(t, TOKEN + 1, TOKEN + 36) .. note .. ' ' .. key)
end

-- open loads the header of k and says what is there: 'queue', 'none',
-- 'foreign', 'type', or 'short' and the same lock in the long form.
local function open(k)
  key, dirty = k, false
  local s = redis.pcall('GETRANGE', key, 0, HEADER - 1)
  if type(s) == 'table' then
    if not string.find(s.err, 'WRONGTYPE') then
      error(s)
    end
    return 'type'
  end
  holders, limit, newest, waiting, head, tail, free, slots, due, last, unsure =
    match(s, '^lk1%+ *(%d+) +(%d+) +(%d+) +(%d+) +(%d+) +(%d+) +(%d+) +(%d+) +(%d+) +(%d+) (%d)\n$')
  if holders then
    holders, limit, newest, waiting, head, tail = holders + 0, limit + 0, newest + 0, waiting + 0, head + 0, tail + 0
    free, slots, due, last, unsure = free + 0, slots + 0, due + 0, last + 0, unsure + 0
    return 'queue'
  end
  local left = call('PTTL', key)
  holders, limit, newest, waiting, head, tail, free, slots, due, last, unsure = 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0
  if left == -2 then
    return 'none'
  end
  if left >= 0 and sub(s, 1, 4) == 'lk1=' then
    s = call('GETRANGE', key, 0, SLOT)
    local note, since, fence, owner, max = match(s, '^(%x*) (%d+) (%d+) ( *(%d+) %x+ .*)$', 41)
    if note and #note <= 48 and #since <= 13 and #fence <= 16 and #owner < SLOT - LIMIT then
      holders, limit, newest, slots, due, last = 1, max + 0, 1, 1, now + left + 1, now + left + 1
      return 'short', header() .. record('h', since + 0, 0, last, 1, fence + 0, note, sub(s, 5, 40), owner)
    end
  end
  return 'foreign', left
end

local function close()
  if dirty and holders == 0 and head == 0 then
    call('DEL', key)
  elseif dirty then
    call('SETRANGE', key, 0, header())
  end
end

-- find returns the slot and record of a token. Slot 0 means that the owner
-- never heard where its ticket went.
local function find(slot, token)
  if slot == 0 then
    local at = string.find(call('GET', key), token, HEADER, true)
    slot = at and (at - 1 - HEADER - TOKEN) / SLOT + 1 or 0
  end
  if slot >= 1 and slot <= slots and slot % 1 == 0 then
    local t = get(slot)
    if sub(t, TOKEN + 1, TOKEN + 36) == token and sub(t, 1, 1) ~= 'f' then
      return slot, t
    end
  end
end

-- The head's own link backwards is never read, so a pop writes nothing.
local function unlink(slot, t)
  local prev, after = slot == head and 0 or number(t, PREV), number(t, NEXT)
  waiting = waiting - number(t, CALLERS)
  if prev == 0 then
    head = after
  else
    put(prev, NEXT, format('%5d', after))
  end
  if after == 0 then
    tail = prev
  elseif prev ~= 0 then
    put(after, PREV, format('%5d', prev))
  end
end

local function drop(slot, t)
  if sub(t, 1, 1) == 'w' then
    unlink(slot, t)
  else
    holders = holders - 1
  end
  put(slot, STATE, format('f%13d %5d', 0, free))
  free = slot
end

local function admits(max)
  return holders == 0 or max == limit and (max == 0 or holders < max)
end

local function hold(slot, max, expiry)
  if holders == 0 or expiry < due then
    due = expiry
  end
  holders, limit, newest = holders + 1, max, slot
end

local function grant(slot, t)
  unlink(slot, t)
  hold(slot, number(t, LIMIT), expiryOf(t))
  put(slot, STATE, format('h%13d', now))
end

-- eachHolder is the one step whose cost grows with the queue.
local function eachHolder(value, visit)
  for slot = 1, slots do
    local at = HEADER + (slot - 1) * SLOT
    local state = sub(value, at + 1, at + 1)
    if state ~= 'f' and state ~= 'w' then
      visit(slot, sub(value, at + 1, at + SLOT))
    end
  end
end

-- sweep drops expired holders, and spaces itself out on a large value.
local function sweep()
  if holders == 0 or now < due then
    return
  end
  local soonest = last
  eachHolder(call('GET', key), function(slot, t)
    if expiryOf(t) <= now then
      drop(slot, t)
      unsure = 1
    else
      soonest = math.min(soonest, expiryOf(t))
    end
  end)
  due = math.max(soonest, now + math.floor(slots / 32))
  touch()
end

-- promote grants the compatible front of the queue, and returns when the
-- first waiter that it left there expires.
--
-- A grant that follows from releases is true on any replica too, so it is
-- pushed ('g'). One that follows from an expiry is not: the expired ticket may
-- have been renewed on a new primary. Its owner is only told to ask ('n'), and
-- the answer is acknowledged by the replicas.
local function promote(note, caller)
  while head ~= 0 and not (holders > 0 and limit == 1) do
    local slot, t = head, get(head)
    local expiry = expiryOf(t)
    if expiry <= now then
      drop(slot, t)
      unsure = 1
    elseif admits(number(t, LIMIT)) then
      grant(slot, t)
      if slot ~= caller then
        publish(t, unsure == 0 and 'g' or 'n', note)
      end
    else
      return expiry
    end
  end
end

