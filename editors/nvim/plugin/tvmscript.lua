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

vim.api.nvim_create_user_command('TvmscriptPipeline', function(command)
  require('tvmscript').step_pipeline(command.fargs[1])
end, { nargs = '?', desc = 'Preview and apply the passes of a pipeline one by one' })

vim.api.nvim_create_user_command('TvmscriptSchedule', function(command)
  require('tvmscript').apply_schedule(command.fargs[1])
end, { nargs = '?', complete = 'file', desc = 'Preview and apply a schedule' })

vim.api.nvim_create_user_command('TvmscriptExport', function()
  require('tvmscript').export_schedule()
end, { desc = 'Show the schedule steps taken on the function, as Python' })

vim.api.nvim_create_user_command('TvmscriptCompare', function(command)
  require('tvmscript').compare_runs(command.fargs[1])
end, { nargs = '?', desc = 'Run two versions on seeded inputs and compare their results' })

vim.api.nvim_create_user_command('TvmscriptStop', function()
  require('tvmscript').stop()
end, { desc = 'Stop the comparison that is running' })

vim.api.nvim_create_user_command('TvmscriptInferred', function()
  require('tvmscript').show_inferred()
end, { desc = 'Show the definition with everything inferred' })

vim.api.nvim_create_autocmd('BufWritePost', {
  group = vim.api.nvim_create_augroup('tvmscript', {}),
  pattern = { 'tvmscript.toml', 'pyproject.toml', 'requirements.txt' },
  desc = 'Have the server read its settings again',
  callback = function(event)
    local change = { uri = vim.uri_from_bufnr(event.buf), type = vim.lsp.protocol.FileChangeType.Changed }
    for _, client in ipairs(vim.lsp.get_clients({ name = 'tvmscript' })) do
      client:notify('workspace/didChangeWatchedFiles', { changes = { change } })
    end
  end,
})
