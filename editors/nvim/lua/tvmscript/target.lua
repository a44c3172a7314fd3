-- The place where a command was started.

---@class tvmscript.Target
---@field client vim.lsp.Client
---@field buffer integer
---@field private tick integer
---@field private cursor { uri: string, version: integer, position: lsp.Position }
local Target = {}
Target.__index = Target

---@param message string
local function warn(message)
  vim.notify('tvmscript: ' .. message, vim.log.levels.WARN)
end

---@return tvmscript.Target?
function Target.at_cursor()
  local buffer = vim.api.nvim_get_current_buf()
  local client = vim.lsp.get_clients({ name = 'tvmscript', bufnr = buffer })[1]
  if not client then
    return warn('the server is not attached to this buffer; see :checkhealth tvmscript')
  end
  local place = vim.lsp.util.make_position_params(0, client.offset_encoding)
  local version = vim.lsp.util.buf_versions[buffer]
  local cursor = { uri = place.textDocument.uri, version = version, position = place.position }
  return setmetatable({ client = client, buffer = buffer, tick = vim.b[buffer].changedtick, cursor = cursor }, Target)
end

--- Runs a command of the server. A refusal is shown, and `on_result` is not called.
---@param name string
---@param argument string|table|nil
---@param on_result fun(result: any)
---@return fun() cancel
function Target:execute(name, argument, on_result)
  local params = { command = 'tvmscript.' .. name, arguments = { self.cursor, argument } }
  local _, id = self.client:request('workspace/executeCommand', params, function(refusal, result)
    if refusal then
      return warn(refusal.message)
    end
    on_result(result ~= vim.NIL and result or nil)
  end, self.buffer)
  return function()
    if id and self.client.requests[id] then
      self.client:cancel_request(id)
    end
  end
end

--- The same buffer as it is now, at another position.
---@param position lsp.Position
---@return tvmscript.Target
function Target:moved_to(position)
  local buffer = self.buffer
  local cursor = { uri = self.cursor.uri, version = vim.lsp.util.buf_versions[buffer], position = position }
  local moved = { client = self.client, buffer = buffer, tick = vim.b[buffer].changedtick, cursor = cursor }
  return setmetatable(moved, Target)
end

---@param edit lsp.WorkspaceEdit
---@return boolean? is_applied
function Target:apply(edit)
  -- Neovim's own check of the edit's version lets version 0 through.
  if not vim.api.nvim_buf_is_loaded(self.buffer) or vim.b[self.buffer].changedtick ~= self.tick then
    return warn('the file has changed since the preview was made, so nothing was applied')
  end
  vim.lsp.util.apply_workspace_edit(edit, self.client.offset_encoding)
  return true
end

return Target
