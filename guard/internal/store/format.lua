-- The stored value, format 1; docs/architecture.md draws it. The lock script
-- is lock.lua, this file, queue.lua and verbs.lua; commit.lua also follows it.
--
-- A lock with one holder that nobody has contended is the short form,
--   lk1=<token><note> <since> <fence> <limit> <inbox> <owner>
-- and the key's own expiry is its lease. Any other is "lk1+", a header, and
-- slots of one size. A ticket never changes slots, so its owner reaches it
-- with GETRANGE and SETRANGE at the same cost however long the queue is.

local HEADER, SLOT, MAX_SLOTS = 86, 264, 32768

-- Where each field of a slot starts, counted from 0.
local AT = {
  STATE = 0, SINCE = 1, NEXT = 15, PREV = 21, EXPIRY = 27, KEEP = 41, CALLERS = 55,
  FENCE = 62, NOTE = 79, TOKEN = 128, LIMIT = 164, INBOX = 171, OWNER = 188,
}

