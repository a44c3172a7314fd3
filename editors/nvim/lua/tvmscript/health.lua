-- :checkhealth tvmscript

local M = {}

---@param program string
local function check_program(program)
  local path = vim.fn.exepath(program)
  if path == '' then
    return vim.health.error(program .. ' is not found', 'Put it on PATH, or set `cmd`; see :help tvmscript-setup')
  end
  local result = vim.system({ path, '--version' }, { text = true }):wait(5000)
  if result.code == 0 and vim.startswith(result.stdout, 'tvmscript ') then
    vim.health.ok(('%s at %s'):format(vim.trim(result.stdout), path))
  else
    vim.health.error(path .. ' does not answer --version as tvmscript does', result.stderr)
  end
end

function M.check()
  vim.health.start('tvmscript')
  if vim.fn.has('nvim-0.11') == 0 then
    return vim.health.error('Neovim 0.11 or newer is needed')
  end
  local command = vim.lsp.config.tvmscript.cmd
  if type(command) == 'table' then
    check_program(command[1])
  end
  local client = vim.lsp.get_clients({ name = 'tvmscript' })[1]
  if client then
    vim.health.ok(('The server is running; buffers attached: %d'):format(vim.tbl_count(client.attached_buffers)))
  elseif vim.g.tvmscript_enable == false then
    vim.health.info('The server is not running, and vim.g.tvmscript_enable is false')
  else
    vim.health.info('The server is not running; it starts with the first Python buffer')
  end
  vim.health.info('Its messages are in ' .. vim.lsp.log.get_filename())
end

return M
