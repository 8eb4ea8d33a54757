-- The stored value, format 1; docs/architecture.md draws it. The lock script
-- is lock.lua, this file, queue.lua and verbs.lua; commit.lua also follows it.
--
-- A lock with one holder that nobody has contended is the short form,
--   lk1=<token><note> <since> <fence> <limit> <inbox> <owner>
-- and the key's own expiry is its lease. Any other is "lk1+", a header, and
-- slots of one size. A ticket never changes slots, so its owner reaches it
-- with GETRANGE and SETRANGE at the same cost however long the queue is.

-- The sizes, and where a slot has its token. queue.lua has its other fields.
local HEADER, SLOT, TOKEN = 86, 264, 128

