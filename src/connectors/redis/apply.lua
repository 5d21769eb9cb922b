-- Runs commands, and counts those that succeed in the ledger, in one atomic step. MULTI would go on
-- past a command that fails, and cannot undo the others, so that one would be lost.
--
-- KEYS: the ledger. ARGV: the writer or '', its count in the ledger, and then for each command its
-- number of words and the words.
local writer, done = ARGV[1], tonumber(ARGV[2])
if writer ~= '' and tonumber(redis.call('HGET', KEYS[1], writer) or 0) ~= done then
  return redis.error_reply('OVERTAKEN the ledger has changed')
end

local at, last, call, failure = 3, #ARGV, redis.pcall, nil
while at <= last do
  local after = at + ARGV[at] + 1
  local reply = call(unpack(ARGV, at + 1, after - 1))
  if type(reply) == 'table' and reply.err then
    failure = redis.error_reply(reply.err .. ', in ' .. ARGV[at + 1] .. ' ' .. ARGV[at + 2])
    break
  end
  at, done = after, done + 1
end

if writer ~= '' and at > 3 then
  redis.call('HSET', KEYS[1], writer, string.format('%d', done))
end
return failure or done
