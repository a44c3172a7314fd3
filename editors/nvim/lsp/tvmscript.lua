-- Override any of this with vim.lsp.config('tvmscript', { ... }).
---@type vim.lsp.Config
return {
  cmd = { 'tvmscript', 'server' },
  filetypes = { 'python' },
  -- The server finds each file's settings by itself, so one of it serves every project.
  reuse_client = function(client, config)
    return client.name == config.name
  end,
}
