if vim.fn.has('nvim-0.11') == 0 then
  vim.notify('tvmscript needs Neovim 0.11 or newer', vim.log.levels.ERROR)
  return
end

if vim.g.tvmscript_enable ~= false then
  vim.lsp.enable('tvmscript')
end

vim.api.nvim_create_user_command('TvmscriptPass', function(command)
  require('tvmscript').apply_pass(command.fargs[1])
end, { nargs = '?', desc = 'Preview and apply a pass' })

vim.api.nvim_create_user_command('TvmscriptSchedule', function(command)
  require('tvmscript').apply_schedule(command.fargs[1])
end, { nargs = '?', complete = 'file', desc = 'Preview and apply a schedule' })

vim.api.nvim_create_user_command('TvmscriptInferred', function()
  require('tvmscript').show_inferred()
end, { desc = 'Show the definition with everything inferred' })
