if vim.b.current_syntax then
  return
end

-- A later rule wins over an earlier one that starts at the same place.
local rules = {
  { 'Keyword', 'keyword', 'def fn let if else match type extern free_var meta' },
  { 'Boolean', 'keyword', 'True False None' },
  { 'Function', 'match', [[/\h[[:alnum:]_.]*\ze(\|@\w\+/]] },
  { 'Type', 'match', [[/\<\%(Tensor\|bool\|b\?float\d\+\|u\?int\d\+\)\>/]] },
  { 'Number', 'match', [[/\<\d\+\%(\.\d*\)\?\%(e[-+]\?\d\+\)\?\%([fiu]\d*\)\?\>/]] },
  { 'Identifier', 'match', [[/%\w\+/]] },
  { 'String', 'region', [[start=/"/ skip=/\\./ end=/"/ oneline]] },
  { 'PreProc', 'match', [=[/^\s*\%(#\[.*\]\|v0\.0\.\d\|METADATA:\)/]=] },
  { 'Comment', 'match', [[+//.*+]] },
  { 'Comment', 'region', [[start=+/\*+ end=+\*/+]] },
}
for _, rule in ipairs(rules) do
  local group, kind, pattern = unpack(rule)
  vim.cmd(('syntax %s relay%s %s'):format(kind, group, pattern))
  vim.api.nvim_set_hl(0, 'relay' .. group, { link = group, default = true })
end
vim.b.current_syntax = 'relay'
