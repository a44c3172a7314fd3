if vim.fn.has('nvim-0.11') == 0 then
  vim.notify('tvmscript needs Neovim 0.11 or newer', vim.log.levels.ERROR)
  return
end

if vim.g.tvmscript_enable ~= false then
  vim.lsp.enable('tvmscript')
end
