-- The stored value, format 1; docs/architecture.md draws it. This file is put
-- in front of lock.lua, queue.lua and verbs.lua, which together are the lock
-- script, and in front of commit.lua.
--
-- A lock with one holder that nobody has contended is the short form,
--   lk1=<token><note> <since> <fence> <limit> <inbox> <owner>
-- and the key's own expiry is its lease. Any other is "lk1+", a header, and
-- slots of one size. A ticket never changes slots, so its owner reaches it
-- with GETRANGE and SETRANGE at the same cost however long the queue is.

local call, sub, format, match = redis.call, string.sub, string.format, string.match

local HEADER, SLOT = 86, 264

-- Where each field of a slot starts, counted from 0.
local STATE, SINCE, NEXT, PREV, EXPIRY, KEEP, CALLERS, FENCE, NOTE, TOKEN, LIMIT, INBOX, OWNER =
  0, 1, 15, 21, 27, 41, 55, 62, 79, 128, 164, 171, 188

