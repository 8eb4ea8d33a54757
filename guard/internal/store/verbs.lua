-- The general path of each verb, and the loop that applies it.
--
-- Flags: t, do not queue; g, the owner has been told that it holds;
-- q, the owner wants the holder's note.

-- These are proto.Status.
local HELD, QUEUED, REFUSED, FOREIGN, GONE, REVOKED, WRONG_TYPE, WRONG_LIMIT, DONE = 1, 2, 3, 4, 5, 6, 7, 8, 9

local granted = string.find(flags, 'g', 1, true)

-- blocked returns the end of a reply to a ticket that must wait: when a
-- ticket in its way may expire, and a holder's note. A holder that has not
-- stored its whole note yet is asked for it, so an uncontended lock never has to.
local function blocked(headExpiry)
  local wake = math.min(due, headExpiry or due) - now
  if string.find(flags, 'q', 1, true) then
    for i = 0, math.min(slots, 16) do
      local t = get(i == 0 and newest or i)
      if match(t, '^[hrk]') then
        local note = match(t, '^%x*', NOTE + 1)
        if #note == 48 then
          return wake, note
        end
        publish(t, 'q', sub(who, 8, 23))
        break
      end
    end
  end
  return wake, ''
end

local function acquire(token, note, fence)
  sweep()
  local headExpiry = promote('')
  local max, ahead, expiry = sub(who, 1, 6) + 0, holders + waiting, now + ttl
  if holders > 0 and max > 1 and limit > 1 and max ~= limit then
    return WRONG_LIMIT, 0, 0, limit
  end
  local slot, enters = free, head == 0 and admits(max)
  if slot == 0 and slots == MAX_SLOTS or not enters and string.find(flags, 't', 1, true) then
    return REFUSED, 0, 0, ahead, blocked(headExpiry)
  end
  if slot == 0 then
    slots = slots + 1
    slot = slots
  else
    free = number(get(slot), NEXT)
  end
  put(slot, STATE, record(enters and 'h' or 'w', now, tail, expiry, callers, fence, note, token, who))
  if enters then
    if keep > 0 then
      put(slot, KEEP, format('%13d', now + keep))
      expiry = math.max(expiry, now + keep)
    end
    hold(slot, max, expiry)
    extend(expiry)
    return HELD, slot, fence
  end
  extend(expiry)
  if tail == 0 then
    head = slot
  else
    put(tail, NEXT, format('%5d', slot))
  end
  tail, waiting = slot, waiting + callers
  return QUEUED, slot, fence, ahead, blocked(headExpiry)
end

-- claim makes a waiter a holder because its owner was told that it is one: a
-- new primary has not seen the releases that came before. Grants go in order,
-- so whatever conflicts with it further ahead is over.
local function claim(slot, t)
  local max = number(t, LIMIT)
  if max == 1 or max ~= limit then
    eachHolder(call('GET', key), drop)
  end
  while head ~= slot do
    local other = get(head)
    if max ~= 1 and number(other, LIMIT) == max then
      grant(head, other)
    else
      drop(head, other)
    end
  end
  grant(slot, get(slot))
end

local function renew(slot, token, note, fence)
  sweep()
  local t
  slot, t = find(slot, token)
  local state = t and sub(t, 1, 1)
  if state == 'r' then
    return REVOKED
  elseif not t or state == 'k' then
    return GONE
  elseif expiryOf(t) <= now then
    drop(slot, t)
    unsure = 1
    promote('')
    return GONE
  end

  local expiry, kept = now + ttl, sub(t, KEEP + 1, KEEP + 13) + 0
  if state == 'w' then
    waiting = waiting + callers - number(t, CALLERS)
  end
  put(slot, EXPIRY, format('%13d %13d %6d %16d %-48s', expiry, kept, callers, fence, note))
  if state == 'w' and granted then
    claim(slot, get(slot))
  end
  local headExpiry = promote('', slot)
  t = state == 'w' and get(slot) or t
  if sub(t, 1, 1) == 'w' then
    extend(expiry)
    return QUEUED, slot, fence, 0, blocked(headExpiry)
  end

  -- The minimum hold starts only now that the owner is known to be alive.
  if keep > 0 then
    kept = sub(t, SINCE + 1, SINCE + 13) + keep
    put(slot, KEEP, format('%13d', kept))
  end
  expiry = math.max(expiry, kept)
  if holders == 1 then
    due = expiry
    last = head == 0 and 0 or last
  end
  if granted and limit == 1 then
    unsure = 0
  end
  extend(expiry)
  return HELD, slot, fence
end

local function release(slot, token, note)
  local t
  slot, t = find(slot, token)
  if not t then
    return GONE
  end
  local state = sub(t, 1, 1)
  local kept = keep > 0 and state ~= 'r' and sub(t, SINCE + 1, SINCE + 13) + keep or 0
  if granted and state == 'h' and limit == 1 then
    unsure = 0
  end
  if kept > now then
    if state == 'w' then
      claim(slot, t)
    end
    put(slot, STATE, 'k')
    put(slot, EXPIRY, format('%13d %13d', 0, kept))
    due = math.min(due, kept)
    last = holders == 1 and head == 0 and 0 or last
    extend(kept)
    if head ~= 0 then
      publish(get(head), 'n', note) -- so that it learns when to ask again
    end
  else
    drop(slot, t)
  end
  sweep()
  promote(note)
  return state == 'r' and REVOKED or DONE
end

-- revoke leaves each holder in place, so that nobody enters beside it. It
-- returns their tokens in the place of a note.
local function revoke()
  local tokens = {}
  eachHolder(call('GET', key), function(slot, t)
    if sub(t, 1, 1) == 'k' then
      drop(slot, t)
    else
      put(slot, STATE, 'r')
      put(slot, KEEP, format('%13d', 0))
      publish(t, 'v', '')
      tokens[#tokens + 1] = sub(t, TOKEN + 1, TOKEN + 36)
    end
  end)
  due = 0
  sweep()
  promote('')
  return table.concat(tokens, ' ')
end

-- inspect writes nothing, and has a reply of its own: a row for each party.
local function inspect(kind, value)
  local rows = {}
  local function row(_, t)
    local pid, host = match(t, '^(%d+) (%S*)', OWNER + 1)
    if expiryOf(t) > now then
      rows[#rows + 1] = { sub(t, 1, 1), sub(t, TOKEN + 1, TOKEN + 36), match(t, '^%x*', NOTE + 1), host, pid + 0,
        sub(t, SINCE + 1, SINCE + 13) + 0, expiryOf(t) - now, sub(t, FENCE + 1, FENCE + 16) + 0, number(t, LIMIT), number(t, CALLERS) }
    end
  end
  if kind == 'type' then
    return WRONG_TYPE
  elseif kind == 'foreign' then
    rows[1] = { 'x', '', '', '', 0, 0, value, 0, 1, 1 }
  elseif kind ~= 'none' then
    value = value or call('GET', key)
    eachHolder(value, row)
    while head ~= 0 do
      local t = sub(value, HEADER + (head - 1) * SLOT + 1, HEADER + head * SLOT)
      row(head, t)
      head = number(t, NEXT)
    end
  end
  return rows
end

if verb == 'i' then
  return inspect(open(KEYS[1]))
end

local reply, kind, detail = { base }, nil, nil
for _, i in ipairs(rest) do
  local token = sub(ARGV[i + 5], 1, 36)
  -- A ticket that was granted in the short form is in slot 1.
  local note, slot, fence = match(ARGV[i + 5], '^(%x*) ?(%d*) ?(%d*)$', 37)
  slot, fence = slot == '' and 1 or slot + 0, fence == '' and 0 or fence + 0

  if KEYS[i] ~= key and verb ~= 't' then
    close()
    kind, detail = open(KEYS[i])
    if kind == 'short' then
      put(1, -HEADER, detail)
      kind = 'queue'
    end
  end

  local status, at, given, count, wake, holder
  if verb == 't' then
    -- The note ends with the inbox that asked for it.
    redis.pcall('PUBLISH', channel .. sub(note, -16), 't' .. token .. sub(note, 1, -17) .. ' ' .. KEYS[i])
    status = DONE
  elseif verb == 'A' or verb == 'a' or verb == 'v' then
    if kind == 'type' then
      status = WRONG_TYPE
    elseif kind == 'foreign' then
      status, wake = FOREIGN, detail
    elseif verb == 'v' then
      status, holder = DONE, kind == 'queue' and revoke()
    else
      status, at, given, count, wake, holder = acquire(token, note, base + block * (i - 1))
      kind = slots > 0 and 'queue' or kind
    end
  elseif kind ~= 'queue' then
    status = GONE
  elseif verb == 'X' or verb == 'x' then
    status = release(slot, token, note)
  else
    if fence == 0 then
      fence = tonumber(sub(get(slot), FENCE + 1, FENCE + 16)) or 0
    end
    status, at, given, count, wake, holder = renew(slot, token, note, fence)
  end

  local size = #reply
  reply[size + 1], reply[size + 2], reply[size + 3], reply[size + 4] = i, status, at or 0, given or 0
  reply[size + 5], reply[size + 6], reply[size + 7] = count or 0, wake or 0, holder or ''
end
close()
return reply
