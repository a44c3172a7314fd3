-- Read-only windows for text that the server has made.

local M = {}

--- Opens a window with a split or tab command, and fills it.
---@param opener string
---@param lines string[]
---@return integer buffer
local function open(opener, lines)
  local buffer = vim.api.nvim_create_buf(false, true)
  vim.api.nvim_buf_set_lines(buffer, 0, -1, true, lines)
  vim.cmd(('%s sbuffer %d'):format(opener, buffer))
  vim.bo[buffer].bufhidden = 'wipe'
  vim.bo[buffer].modifiable = false
  vim.bo[buffer].filetype = 'python'
  return buffer
end

---@param text string
---@return string[]
local function lines_of(text)
  return vim.split(text:gsub('\r?\n$', ''), '\r?\n')
end

---@param text string
function M.show_beside(text)
  local buffer = open('vertical rightbelow', lines_of(text))
  vim.keymap.set('n', 'q', '<Cmd>close<CR>', { buffer = buffer, nowait = true, desc = 'Close' })
end

--- Compares a buffer with its proposed text in a new tab page.
---@param source integer
---@param proposed string
---@param on_accept fun()
---@param change string? what to call it
function M.compare(source, proposed, on_accept, change)
  local origin = vim.api.nvim_get_current_win()
  local before = open('tab', vim.api.nvim_buf_get_lines(source, 0, -1, true))
  vim.cmd.diffthis()
  local after = open('vertical rightbelow', lines_of(proposed))
  vim.cmd.diffthis()
  vim.wo[0][0].winbar = ('Enter applies %s, q discards it'):format(((change or 'this change'):gsub('%%', '%%%%')))

  local function close()
    for _, buffer in ipairs(vim.tbl_filter(vim.api.nvim_buf_is_valid, { before, after })) do
      vim.api.nvim_buf_delete(buffer, { force = true })
    end
    if vim.api.nvim_win_is_valid(origin) then
      vim.api.nvim_set_current_win(origin)
    end
  end
  local function accept()
    close()
    on_accept()
  end
  for _, buffer in ipairs({ before, after }) do
    vim.keymap.set('n', 'q', close, { buffer = buffer, nowait = true, desc = 'Discard the change' })
    vim.keymap.set('n', '<CR>', accept, { buffer = buffer, desc = 'Apply the change' })
  end
end

return M
