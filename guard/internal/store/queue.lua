-- The queue of one key, for lock.lua's general path.
--
-- A slot is free (f), waiting (w), held (h), revoked (r), or kept for its
-- minimum hold (k); the last three count as holders. Waiters are linked both
-- ways in arrival order, and free slots one way.

local MAX_SLOTS = 32768

-- Where each field of a slot starts, counted from 0.
local AT = {
  STATE = 0, SINCE = 1, NEXT = 15, PREV = 21, EXPIRY = 27, KEEP = 41, CALLERS = 55,
  FENCE = 62, NOTE = 79, TOKEN = TOKEN, LIMIT = 164, INBOX = 171, OWNER = 188,
}

if not now then
  local time = call('TIME')
  now = time[1] * 1000 + (time[2] - time[2] % 1000) / 1000
end
local keep, callers, flags, channel = match(ARGV[5], '^(%d+) (%d+) (%a*) (.*)$')
keep, callers = keep + 0, callers + 0

-- The key that is open, and its header. No holder expires before `due`, and no
-- ticket after `last`. `unsure` is 1 once a ticket has expired: see promote.
-- It is one table because each local that a function uses costs time on every call.
local q = {
  key = false, dirty = false,
  holders = 0, limit = 0, newest = 0, waiting = 0, head = 0, tail = 0, free = 0, slots = 0, due = 0, last = 0, unsure = 0,
}

local function header()
  return format('lk1+%5d %5d %5d %9d %5d %5d %5d %5d %13d %13d %d\n',
    q.holders, q.limit, q.newest, q.waiting, q.head, q.tail, q.free, q.slots, q.due, q.last, q.unsure)
end

local function record(state, since, prev, expiry, count, fence, note, token, owner)
  local s = format('%s%13d %5d %5d %13d %13d %6d %16d %-48s %s', state, since, 0, prev, expiry, 0, count, fence, note, token) .. owner
  return s .. string.rep(' ', SLOT - 1 - #s) .. '\n'
end

local function expiryOf(t)
  local lease, kept = sub(t, AT.EXPIRY + 1, AT.EXPIRY + 13) + 0, sub(t, AT.KEEP + 1, AT.KEEP + 13) + 0
  return lease > kept and lease or kept
end

local function number(t, field)
  return sub(t, field + 1, field + 6) + 0
end

local function get(slot)
  local at = HEADER + (slot - 1) * SLOT
  return call('GETRANGE', q.key, at, at + AT.OWNER - 1)
end

-- The floor keeps the key from vanishing in the middle of the script.
local function touch()
  q.dirty = true
  call('PEXPIRE', q.key, format('%d', math.max(q.last - now, 20)))
end

-- A full server refuses SETRANGE unless the script has already written. It
-- never refuses PEXPIRE.
local function put(slot, field, text)
  local at = HEADER + (slot - 1) * SLOT + field
  if type(redis.pcall('SETRANGE', q.key, at, text)) == 'table' then
    touch()
    call('SETRANGE', q.key, at, text)
  end
  q.dirty = true
end

local function extend(expiry)
  if expiry > q.last then
    q.last = expiry
    touch()
  end
end

-- Publishing may be denied, and there is no rollback: waiters then poll.
local function publish(t, kind, note)
  redis.pcall('PUBLISH', channel .. sub(t, AT.INBOX + 1, AT.INBOX + 16), kind .. sub(t, AT.TOKEN + 1, AT.TOKEN + 36) .. note .. ' ' .. q.key)
end

-- open loads the header of k and says what is there: 'queue', 'none',
-- 'foreign', 'type', or 'short' and the same lock in the long form.
local function open(k)
  q.key, q.dirty = k, false
  local s = redis.pcall('GETRANGE', q.key, 0, HEADER - 1)
  local other = type(s) == 'table'
  if other and not string.find(s.err, 'WRONGTYPE') then
    error(s)
  end
  local holders, limit, newest, waiting, head, tail, free, slots, due, last, unsure =
    match(other and '' or s, '^lk1%+ *(%d+) +(%d+) +(%d+) +(%d+) +(%d+) +(%d+) +(%d+) +(%d+) +(%d+) +(%d+) (%d)\n$')
  if holders then
    q.holders, q.limit, q.newest, q.waiting, q.head, q.tail = holders + 0, limit + 0, newest + 0, waiting + 0, head + 0, tail + 0
    q.free, q.slots, q.due, q.last, q.unsure = free + 0, slots + 0, due + 0, last + 0, unsure + 0
    return 'queue'
  end
  local left = call('PTTL', q.key)
  q.holders, q.limit, q.newest, q.waiting, q.head, q.tail, q.free, q.slots, q.due, q.last, q.unsure = 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0
  if other or left == -2 then
    return other and 'type' or 'none'
  end
  if left >= 0 and sub(s, 1, 4) == 'lk1=' then
    s = call('GETRANGE', q.key, 0, SLOT)
    local note, since, fence, owner, max = match(s, '^(%x*) (%d+) (%d+) ( *(%d+) %x+ .*)$', 41)
    if note and #note <= 48 and #since <= 13 and #fence <= 16 and #owner < SLOT - AT.LIMIT then
      q.holders, q.limit, q.newest, q.slots, q.due, q.last = 1, max + 0, 1, 1, now + left + 1, now + left + 1
      return 'short', header() .. record('h', since + 0, 0, q.last, 1, fence + 0, note, sub(s, 5, 40), owner)
    end
  end
  return 'foreign', left
end

local function close()
  if q.dirty and q.holders == 0 and q.head == 0 then
    call('DEL', q.key)
  elseif q.dirty then
    call('SETRANGE', q.key, 0, header())
  end
end

-- find returns the slot and record of a token. Slot 0 means that the owner
-- never heard where its ticket went.
local function find(slot, token)
  if slot == 0 and q.slots > 0 then
    local at = string.find(call('GET', q.key), token, HEADER, true)
    slot = at and (at - 1 - HEADER - AT.TOKEN) / SLOT + 1 or 0
  end
  if slot >= 1 and slot <= q.slots and slot % 1 == 0 then
    local t = get(slot)
    if sub(t, AT.TOKEN + 1, AT.TOKEN + 36) == token and sub(t, 1, 1) ~= 'f' then
      return slot, t
    end
  end
end

-- The head's own link backwards is never read, so a pop writes nothing.
local function unlink(slot, t)
  local prev, after = slot == q.head and 0 or number(t, AT.PREV), number(t, AT.NEXT)
  q.waiting = q.waiting - number(t, AT.CALLERS)
  if prev == 0 then
    q.head = after
  else
    put(prev, AT.NEXT, format('%5d', after))
  end
  if after == 0 then
    q.tail = prev
  elseif prev ~= 0 then
    put(after, AT.PREV, format('%5d', prev))
  end
end

local function drop(slot, t)
  if sub(t, 1, 1) == 'w' then
    unlink(slot, t)
  else
    q.holders = q.holders - 1
  end
  put(slot, AT.STATE, format('f%13d %5d', 0, q.free))
  q.free = slot
end

local function admits(max)
  return q.holders == 0 or max == q.limit and (max == 0 or q.holders < max)
end

local function hold(slot, max, expiry)
  if q.holders == 0 or expiry < q.due then
    q.due = expiry
  end
  q.holders, q.limit, q.newest = q.holders + 1, max, slot
end

local function grant(slot, t)
  unlink(slot, t)
  hold(slot, number(t, AT.LIMIT), expiryOf(t))
  put(slot, AT.STATE, format('h%13d', now))
end

-- eachHolder is the one step whose cost grows with the queue.
local function eachHolder(value, visit)
  for slot = 1, q.slots do
    local at = HEADER + (slot - 1) * SLOT
    local state = sub(value, at + 1, at + 1)
    if state ~= 'f' and state ~= 'w' then
      visit(slot, sub(value, at + 1, at + SLOT))
    end
  end
end

-- sweep drops expired holders, and spaces itself out on a large value.
local function sweep()
  if q.holders == 0 or now < q.due then
    return
  end
  local soonest = q.last
  eachHolder(call('GET', q.key), function(slot, t)
    if expiryOf(t) <= now then
      drop(slot, t)
      q.unsure = 1
    else
      soonest = math.min(soonest, expiryOf(t))
    end
  end)
  q.due = math.max(soonest, now + math.floor(q.slots / 32))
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
  while q.head ~= 0 and not (q.holders > 0 and q.limit == 1) do
    local slot, t = q.head, get(q.head)
    local expiry = expiryOf(t)
    if expiry <= now then
      drop(slot, t)
      q.unsure = 1
    elseif admits(number(t, AT.LIMIT)) then
      grant(slot, t)
      if slot ~= caller then
        publish(t, q.unsure == 0 and 'g' or 'n', note)
      end
    else
      return expiry
    end
  end
end

