"""The Lua that makes each operation one atomic step in Redis.

The `#!lua` line makes a full server refuse a script before it starts, not halfway through.
The router gives every script two arguments before its own: the replicas that it expects the
server to have, and the database's number.
"""

import hashlib
from typing import NamedTuple

from kindred_cache._format import COMPRESS_FROM, HEAD_BYTES, MAX_LINKS, STAMP_BYTES

MAX_COUNT = 2**53 - 1  # Lua counts in doubles

# What a script replies in place of its work.
OTHER_STATE = "KINDRED_STATE "
UNCHECKED = -1
UNFIT = -2


class Script(NamedTuple):
    source: bytes
    sha: bytes


# A server's history is named by its replication ID, which is new after every start. A promoted
# replica continues its master's history. So does a master that starts from a snapshot, in name
# only, and it is told apart by never having received anything as a replica.
_SERVER = f"""
local key, UNKNOWN = KEYS[1], '0000000000000000'
local state, history, info = 'hidden', UNKNOWN
if ARGV[1] ~= 'hidden' or select(2, pcall(redis.acl_check_cmd, 'INFO')) == true then
  info = redis.pcall('INFO', 'replication')
end
local _, id = string.find(type(info) == 'string' and info or '', 'master_replid:', 1, true)
if id then
  history = string.sub(info, id + 1, id + 16)
  if string.find(info, 'role:master\\r\\nconnected_slaves:0', 1, true) then
    state = '0 0'
  elseif not string.find(info, 'role:master', 1, true) then
    state = 'replica'
  else
    local online, joining = 0, 0
    for phase, lag in string.gmatch(info, ',state=([%w_]+),offset=%d+,lag=(%d+)') do
      if phase ~= 'online' then joining = joining + 1
      elseif tonumber(lag) <= 2 then online = online + 1 end
    end
    state = online .. ' ' .. joining
  end
end
if state ~= ARGV[1] then return redis.error_reply('{OTHER_STATE}' .. state) end
local function current(written)
  if written == history or written == UNKNOWN or history == UNKNOWN then return true end
  return string.find(info, 'master_replid2:' .. written, 1, true) ~= nil
    and string.find(redis.call('INFO', 'stats'), 'total_net_repl_input_bytes:[1-9]') ~= nil
end
local function token(name)
  local found = redis.pcall('GET', name)
  return type(found) == 'string' and current(string.sub(found, 1, 16)) and string.sub(found, 17)
end
"""

# Removing nothing must still reach the replicas, which may not have an earlier removal yet.
_REMOVE = """
local function remove(name)
  if string.find(state, '^[1-9]') then redis.call('SET', name, '') end
  redis.call('DEL', name)
end
"""

# `entry` gives the head and the stamp, or false for an entry from a history that was lost.
# Tags may lie on other servers, so the client checks them, and then vouches for that version.
_ENTRY = f"""
local HEAD_BYTES, STAMP_BYTES, MAX_LINKS = {HEAD_BYTES}, {STAMP_BYTES}, {MAX_LINKS}
local NO_VERSION, RAW = '\\0\\0\\0\\0\\0\\0\\0\\0', '\\40\\181\\47\\253\\224'
local function entry()
  local found = redis.pcall('LRANGE', key, 0, 1)
  if found.err then
    if string.find(found.err, 'WRONGTYPE') then return '' end
    error(found)
  end
  local head, stamp = found[1], found[2]
  if not stamp or string.sub(stamp, 1, 5) ~= RAW or string.sub(stamp, 17, 20) ~= 'KCS1' then
    return head or false
  end
  return current(string.sub(stamp, 21, STAMP_BYTES)) and head, stamp
end
local function version(head) return head and string.sub(head, 5, 12) or NO_VERSION end
local function unchecked(head, stamp, vouched)
  return head and stamp and #stamp > STAMP_BYTES and vouched ~= '*' and vouched ~= version(head)
end
local function inline(base)
  local small = #base < {COMPRESS_FROM} + 24 and string.sub(base, 9, 13) == RAW
  return small and string.sub(base, 25)
end
"""

# A write ends any lease, so that an older result is not stored once this write has expired.
_WRITE = """
local function raw(text) return RAW .. struct.pack('<I8I3', #text, #text * 8 + 1) .. text end
local function stamped(stamp)
  if stamp == '' then return raw('KCS1' .. history) end
  return string.sub(stamp, 1, 20) .. history .. string.sub(stamp, STAMP_BYTES + 1)
end
local function expire(ms)
  if ms == '0' then redis.call('PERSIST', key) else redis.call('PEXPIRE', key, ms) end
end
local function announce(new)
  local prefix, name = string.match(key, '^(kc1:[^:]+:)[^:]*v:(.*)$')
  local own = prefix .. 'notices'
  if ARGV[2] ~= '' and (state ~= 'hidden' or redis.acl_check_cmd('PUBLISH', own, '')) then
    redis.pcall('PUBLISH', own, ARGV[2] .. ':' .. new .. name)
  end
  redis.call('PUBLISH', prefix .. 'changes', new .. name)
end
local function replace(head, stamp, base, ms)
  redis.call('DEL', key, KEYS[2])
  redis.call('RPUSH', key, head, stamped(stamp), NO_VERSION .. base)
  if ms ~= '0' then expire(ms) end
  announce(version(head))
end
"""


def _script(*parts: str, flags: str = "") -> Script:
    source = "".join([f"#!lua flags={flags}", _SERVER, *parts]).encode()
    return Script(source, hashlib.sha1(source, usedforsecurity=False).hexdigest().encode())


# Replies nil, or PTTL (8 bytes), the head and any small value in one string, since redis-py parses
# that fastest. When more is needed the reply is a list: that string, the stamp ('' if it has no
# notes), the base ('' if the held version serves as one), then differences.
READ = _script(
    _ENTRY,
    """
local held = ARGV[3]
local head, stamp = entry()
if not head then return false end
local first = struct.pack('>i8', redis.call('PTTL', key)) .. head
if #head ~= HEAD_BYTES or version(head) == held then return first end
local notes, base = stamp and #stamp > STAMP_BYTES and stamp or '', stamp and 2 or 1
local length = held and redis.call('LLEN', key)
if held and length <= MAX_LINKS + 2 then
  local reply = {first, notes, ''}
  for index = length - 1, base + 1, -1 do
    local link = redis.call('LINDEX', key, index)
    table.insert(reply, 4, link)
    if string.sub(link, 1, 8) == held then return reply end
  end
end
local chain = redis.call('LRANGE', key, base, MAX_LINKS + 2)
if stamp and chain[1] then
  local value = #chain == 1 and inline(chain[1])
  if value then first, chain = first .. value, {} else chain[1] = string.sub(chain[1], 9) end
end
if notes == '' and #chain == 0 then return first end
return {first, notes, unpack(chain)}
""",
    flags="no-writes",
)

# KEYS of this and the next four: value, lease. A small value follows its head, and has no base.
PUT = _script(
    _ENTRY,
    _WRITE,
    f"""
local head, ms, stamp, base, expected, holder, vouched = unpack(ARGV, 3)
if expected then
  local found, its = entry()
  if unchecked(found, its, vouched) then return {UNCHECKED} end
  if version(found) ~= expected then return 0 end
  if holder ~= '' and token(KEYS[2]) ~= holder then return 0 end
end
if not base or base == '' then base = raw(string.sub(head, HEAD_BYTES + 1)) end
replace(string.sub(head, 1, HEAD_BYTES), stamp or '', base, ms)
return 1
""",
)

# The difference starts with its parent's version. A chain with no stamp is started again.
APPEND = _script(
    _ENTRY,
    _WRITE,
    f"""
local head, ms, stamp, link, vouched = unpack(ARGV, 3)
local found, its = entry()
if version(found) ~= string.sub(link, 1, 8) then return 0 end
if unchecked(found, its, vouched) then return {UNCHECKED} end
local length = redis.call('LLEN', key)
if not its or length < 3 or length >= MAX_LINKS + 2 then return {UNFIT} end
redis.call('RPUSH', key, link)
redis.call('LSET', key, 0, head)
redis.call('LSET', key, 1, stamped(stamp))
redis.call('DEL', KEYS[2])
expire(ms)
announce(version(head))
return 1
""",
)

# With `only`, it removes the entry only if its head still starts so.
DELETE = _script(
    _ENTRY,
    _WRITE,
    _REMOVE,
    f"""
local only, vouched = unpack(ARGV, 3)
local head, stamp = entry()
if only ~= '*' and (not head or string.sub(head, 1, HEAD_BYTES) ~= only) then return 0 end
if unchecked(head, stamp, vouched) then return {UNCHECKED} end
remove(KEYS[2])
if redis.call('DEL', key) == 1 then announce(NO_VERSION) end
return head and 1 or 0
""",
    flags="allow-oom",
)

EXPIRE = _script(
    _ENTRY,
    _WRITE,
    f"""
local ms, vouched = unpack(ARGV, 3)
local head, stamp = entry()
if not head then return 0 end
if unchecked(head, stamp, vouched) then return {UNCHECKED} end
expire(ms)
return 1
""",
    flags="allow-oom",
)

# Replies the new number as text. The client looks at what is no number, in case it is corrupt.
INCR = _script(
    _ENTRY,
    _WRITE,
    f"""
local new, by, ms, vouched = unpack(ARGV, 3)
local function head_of(version, text)
  local fields, crc = 'KC\\1J' .. version .. struct.pack('>I4', #text), -1
  for _, byte in ipairs({{string.byte(fields .. text, 1, -1)}}) do
    crc = bit.bxor(crc, byte)
    for _ = 1, 8 do crc = bit.bxor(bit.rshift(crc, 1), bit.band(0xEDB88320, -bit.band(crc, 1))) end
  end
  return fields .. struct.pack('>i4', bit.bnot(crc))
end
local head, stamp = entry()
local count = 0
if head then
  if unchecked(head, stamp, vouched) then return {UNCHECKED} end
  local text = string.sub(head, HEAD_BYTES + 1)
  if stamp then text = inline(redis.call('LINDEX', key, -1)) or '' end
  if #text > 17 or not string.find(text, '^%-?%d+$')
    or head_of(version(head), text) ~= string.sub(head, 1, HEAD_BYTES) then
    return vouched == version(head) and {UNFIT} or {UNCHECKED}
  end
  local left = redis.call('PTTL', key)
  count, ms = tonumber(text), left < 0 and '0' or string.format('%.0f', math.max(left, 1))
end
if math.max(math.abs(count), math.abs(count + by)) > {MAX_COUNT} then return {UNFIT} end
local text = string.format('%.0f', count + by)
replace(head_of(new, text), head and stamp or '', raw(text), ms)
return text
""",
)

# KEYS: value, lease, failure. Replies whether the lease was taken, and who last failed with it.
CLAIM = _script(
    _ENTRY,
    """
local seen, holder, ms = unpack(ARGV, 3)
local taken = version((entry())) == seen
  and redis.call('SET', KEYS[2], history .. holder, 'NX', 'PX', ms)
return {taken and 1 or 0, token(KEYS[3]) or ''}
""",
)

RENEW = _script(
    """
local holder, ms = unpack(ARGV, 3)
return token(key) == holder and redis.call('PEXPIRE', key, ms) or 0
""",
    flags="allow-oom",
)

# KEYS: lease, failure. Notes a failure for `ms` unless that is 0. Replies whether it was held.
RELEASE = _script(
    """
local holder, ms = unpack(ARGV, 3)
if ms ~= '0' then redis.call('SET', KEYS[2], history .. holder, 'PX', ms) end
return token(key) == holder and redis.call('DEL', key) or 0
""",
    flags="allow-oom",
)

# An entry stands while each of its tags has the token that it noted. So a tag that is evicted
# takes its entries with it, where a list of members would let them escape.
READ_TAG = _script("return token(key)", flags="no-writes")

# Replies the tag's token, and makes it last for at least `ms`.
HOLD_TAG = _script("""
local new, ms = unpack(ARGV, 3)
local held = token(key)
local left = held and redis.call('PTTL', key) or 0
redis.call('SET', key, history .. (held or new))
if ms ~= '0' and left >= 0 then
  redis.call('PEXPIRE', key, string.format('%.0f', math.max(left, ms)))
end
return held or new
""")

DROP_TAG = _script(_REMOVE, "remove(key) return 1", flags="allow-oom")

# All that a client sends, in scripts or outside them.
COMMANDS = (
    *("asking", "cluster|slots", "del", "eval", "evalsha", "get", "info", "lindex", "llen"),
    *("lrange", "lset", "persist", "pexpire", "ping", "pttl", "publish", "rpush", "select"),
    *("set", "subscribe", "wait"),
)
