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
  local wake = math.min(q.due, headExpiry or q.due) - now
  if string.find(flags, 'q', 1, true) then
    for i = 0, math.min(q.slots, 16) do
      local t = get(i == 0 and q.newest or i)
      if match(t, '^[hrk]') then
        local note = match(t, '^%x*', AT.NOTE + 1)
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

-- claim makes a waiter a holder because its owner was told that it is one: a
-- new primary has not seen the releases that came before. Grants go in order,
-- so whatever conflicts with it further ahead is over.
local function claim(slot, t)
  local max = number(t, AT.LIMIT)
  if max == 1 or max ~= q.limit then
    eachHolder(call('GET', q.key), drop)
  end
  while q.head ~= slot do
    local other = get(q.head)
    if max ~= 1 and number(other, AT.LIMIT) == max then
      grant(q.head, other)
    else
      drop(q.head, other)
    end
  end
  grant(slot, get(slot))
end

-- apply does the verb to one ticket of the open key, given what open returned.
-- Only the one that is needed is built.
local apply
verb = string.lower(verb)

if verb == 'a' then -- acquire
  apply = function(kind, left, _, token, note, fence)
    if kind == 'type' or kind == 'foreign' then
      return kind == 'type' and WRONG_TYPE or FOREIGN, 0, 0, 0, left
    end
    sweep()
    local headExpiry = promote('')
    local max, ahead, expiry = sub(who, 1, 6) + 0, q.holders + q.waiting, now + ttl
    if q.holders > 0 and max > 1 and q.limit > 1 and max ~= q.limit then
      return WRONG_LIMIT, 0, 0, q.limit
    end
    local slot, enters = q.free, q.head == 0 and admits(max)
    if slot == 0 and q.slots == MAX_SLOTS or not enters and string.find(flags, 't', 1, true) then
      return REFUSED, 0, 0, ahead, blocked(headExpiry)
    end
    if slot == 0 then
      q.slots = q.slots + 1
      slot = q.slots
    else
      q.free = number(get(slot), AT.NEXT)
    end
    put(slot, AT.STATE, record(enters and 'h' or 'w', now, q.tail, expiry, callers, fence, note, token, who))
    if enters then
      if keep > 0 then
        put(slot, AT.KEEP, format('%13d', now + keep))
        expiry = math.max(expiry, now + keep)
      end
      hold(slot, max, expiry)
      extend(expiry)
      return HELD, slot, fence
    end
    extend(expiry)
    if q.tail == 0 then
      q.head = slot
    else
      put(q.tail, AT.NEXT, format('%5d', slot))
    end
    q.tail, q.waiting = slot, q.waiting + callers
    return QUEUED, slot, fence, ahead, blocked(headExpiry)
  end
elseif verb == 'r' or verb == 'f' then -- renew
  apply = function(_, _, slot, token, note, fence)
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
      q.unsure = 1
      promote('')
      return GONE
    end

    fence = fence > 0 and fence or sub(t, AT.FENCE + 1, AT.FENCE + 16) + 0
    local expiry, kept = now + ttl, sub(t, AT.KEEP + 1, AT.KEEP + 13) + 0
    if state == 'w' then
      q.waiting = q.waiting + callers - number(t, AT.CALLERS)
    end
    put(slot, AT.EXPIRY, format('%13d %13d %6d %16d %-48s', expiry, kept, callers, fence, note))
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
      kept = sub(t, AT.SINCE + 1, AT.SINCE + 13) + keep
      put(slot, AT.KEEP, format('%13d', kept))
    end
    expiry = math.max(expiry, kept)
    if q.holders == 1 then
      q.due = expiry
      q.last = q.head == 0 and 0 or q.last
    end
    if granted and q.limit == 1 then
      q.unsure = 0
    end
    extend(expiry)
    return HELD, slot, fence
  end
elseif verb == 'x' then -- release
  apply = function(_, _, slot, token, note)
    local t
    slot, t = find(slot, token)
    if not t then
      return GONE
    end
    local state = sub(t, 1, 1)
    local kept = keep > 0 and state ~= 'r' and sub(t, AT.SINCE + 1, AT.SINCE + 13) + keep or 0
    if granted and state == 'h' and q.limit == 1 then
      q.unsure = 0
    end
    if kept > now then
      if state == 'w' then
        claim(slot, t)
      end
      put(slot, AT.STATE, 'k')
      put(slot, AT.EXPIRY, format('%13d %13d', 0, kept))
      q.due = math.min(q.due, kept)
      extend(kept)
      if q.head ~= 0 then
        publish(get(q.head), 'n', note) -- so that it learns when to ask again
      end
    else
      drop(slot, t)
    end
    sweep()
    promote(note)
    -- Holders that will not renew must not leave the key behind for the lease of
    -- a ticket that has gone. An exclusive hand-over cannot cause that.
    if q.head == 0 and q.holders > 0 and q.holders <= 8 and q.slots <= 64 and (state == 'w' or kept > now or q.limit ~= 1) then
      q.last = 0
      eachHolder(call('GET', q.key), function(_, other)
        q.last = math.max(q.last, expiryOf(other))
      end)
      touch()
    end
    return state == 'r' and REVOKED or DONE
  end
elseif verb == 'v' then
  -- Revoke leaves each holder in place, so that nobody enters beside it. It
  -- returns their tokens in the place of a note.
  apply = function(kind)
    if q.slots == 0 then
      return kind == 'type' and WRONG_TYPE or kind == 'foreign' and FOREIGN or DONE
    end
    local tokens = {}
    eachHolder(call('GET', q.key), function(slot, t)
      if sub(t, 1, 1) == 'k' then
        drop(slot, t)
      else
        put(slot, AT.STATE, 'r')
        put(slot, AT.KEEP, format('%13d', 0))
        publish(t, 'v', '')
        tokens[#tokens + 1] = sub(t, AT.TOKEN + 1, AT.TOKEN + 36)
      end
    end)
    q.due = 0
    sweep()
    promote('')
    return DONE, 0, 0, 0, 0, table.concat(tokens, ' ')
  end
elseif verb == 't' then
  -- Tell: the note ends with the inbox that asked for it.
  apply = function(_, _, _, token, note)
    redis.pcall('PUBLISH', channel .. sub(note, -16), 't' .. token .. sub(note, 1, -17) .. ' ' .. q.key)
    return DONE
  end
else
  -- Inspect writes nothing, and has a reply of its own: a row for each party.
  local kind, value = open(KEYS[1])
  local rows = {}
  local function row(_, t)
    local pid, host = match(t, '^(%d+) (%S*)', AT.OWNER + 1)
    if expiryOf(t) > now then
      rows[#rows + 1] = { sub(t, 1, 1), sub(t, AT.TOKEN + 1, AT.TOKEN + 36), match(t, '^%x*', AT.NOTE + 1), host, pid + 0,
        sub(t, AT.SINCE + 1, AT.SINCE + 13) + 0, expiryOf(t) - now, sub(t, AT.FENCE + 1, AT.FENCE + 16) + 0, number(t, AT.LIMIT), number(t, AT.CALLERS) }
    end
  end
  if kind == 'type' then
    return WRONG_TYPE
  elseif kind == 'foreign' then
    rows[1] = { 'x', '', '', '', 0, 0, value, 0, 1, 1 }
  elseif kind ~= 'none' then
    value = value or call('GET', q.key)
    eachHolder(value, row)
    while q.head ~= 0 do
      local t = sub(value, HEADER + (q.head - 1) * SLOT + 1, HEADER + q.head * SLOT)
      row(q.head, t)
      q.head = number(t, AT.NEXT)
    end
  end
  return rows
end

local reply, kind, detail = { base }, nil, nil
for _, i in ipairs(rest) do
  if KEYS[i] ~= q.key then
    close()
    kind, detail = open(KEYS[i])
    if kind == 'short' then
      put(1, -HEADER, detail)
    end
  end
  -- A ticket that was granted in the short form is in slot 1.
  local ticket = ARGV[i + 5]
  local note, slot, fence = match(ticket, '^(%x*) ?(%d*) ?(%d*)$', 37)
  slot, fence = slot == '' and 1 or slot + 0, fence == '' and base + block * (i - 1) or fence + 0

  local status, at, given, count, wake, holder = apply(kind, detail, slot, sub(ticket, 1, 36), note, fence)
  local size = #reply
  reply[size + 1], reply[size + 2], reply[size + 3], reply[size + 4] = i, status, at or 0, given or 0
  reply[size + 5], reply[size + 6], reply[size + 7] = count or 0, wake or 0, holder or ''
end
close()
return reply
