-- Override any of this with vim.lsp.config('tvmscript', { ... }).
---@type vim.lsp.Config
return {
  cmd = { 'tvmscript', 'server' },
  filetypes = { 'python', 'relay' },
  -- The server finds each file's settings by itself, so one of it serves every project.
  reuse_client = function(client, config)
    return client.name == config.name
  end,
  -- The server offers actions that ask for an argument only to a client that has this command.
  capabilities = { experimental = { commands = { 'tvmscript.applySchedule' } } },
  commands = {
    ['tvmscript.applySchedule'] = function(command)
      require('tvmscript').fill_in_schedule(command.arguments[1])
    end,
  },
  -- Neovim shows no lens unless it is told to.
  on_attach = function(_, buffer)
    if vim.lsp.codelens.enable then
      return vim.lsp.codelens.enable(true, { bufnr = buffer })
    end
    local function refresh()
      vim.lsp.codelens.refresh({ bufnr = buffer })
    end
    local group = vim.api.nvim_create_augroup('tvmscript.lenses.' .. buffer, {})
    local events = { 'TextChanged', 'InsertLeave' }
    vim.api.nvim_create_autocmd(events, { group = group, buffer = buffer, callback = refresh })
    refresh()
  end,
  handlers = {
    -- Neovim 0.11 does not answer this by itself.
    ['workspace/diagnostic/refresh'] = function(_, _, context)
      local client = assert(vim.lsp.get_client_by_id(context.client_id))
      for buffer in pairs(client.attached_buffers) do
        local params = { textDocument = vim.lsp.util.make_text_document_params(buffer) }
        client:request('textDocument/diagnostic', params, nil, buffer)
      end
      return vim.NIL
    end,
  },
}
