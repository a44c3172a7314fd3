-- Drives the plugin as a user does. From the project's root, with `tvmscript` on PATH:
--   nvim --clean --headless -l editors/nvim/tests/session.lua

vim.opt.runtimepath:prepend('editors/nvim')
vim.cmd.runtime('plugin/tvmscript.lua')
vim.cmd.runtime('ftdetect/relay.lua')
vim.o.swapfile = false

-- Stands in for the user's own Python server.
vim.lsp.config('python', {
  filetypes = { 'python' },
  cmd = function()
    return {
      request = function(method, _, answer)
        answer(nil, method == 'initialize' and { capabilities = {} } or nil)
        return true, 1
      end,
      notify = function()
        return true
      end,
      is_closing = function()
        return false
      end,
      terminate = function() end,
    }
  end,
})
vim.lsp.enable('python')

local function wait(what, is_done)
  assert(vim.wait(20000, is_done, 10), 'timed out waiting for ' .. what)
end

local function text()
  return table.concat(vim.api.nvim_buf_get_lines(0, 0, -1, true), '\n')
end

local function open(example)
  local copy = vim.fn.tempname() .. '.py'
  vim.fn.writefile(vim.fn.readfile('examples/' .. example), copy)
  vim.cmd.edit({ copy, bang = true })
  wait('both servers', function()
    return #vim.lsp.get_clients({ bufnr = 0 }) == 2
  end)
end

local function go_to(pattern)
  vim.fn.cursor(1, 1)
  assert(vim.fn.search(pattern) > 0, pattern .. ' is not in the buffer')
end

local function hover(pattern)
  go_to(pattern)
  vim.b.lsp_floating_preview = nil
  vim.lsp.buf.hover()
  wait('a hover', function()
    return vim.b.lsp_floating_preview
  end)
  local window = vim.b.lsp_floating_preview
  local shown = table.concat(vim.api.nvim_buf_get_lines(vim.api.nvim_win_get_buf(window), 0, -1, true), '\n')
  vim.api.nvim_win_close(window, true)
  return shown
end

-- Hints do not count.
local function problems()
  return vim.diagnostic.get(0, { severity = { min = vim.diagnostic.severity.WARN } })
end

local function choose(pattern, title)
  go_to(pattern)
  vim.ui.select = function(items, _, pick)
    pick((assert(vim.iter(items):find(function(item)
      return item.action.title:find(title)
    end), title .. ' is not offered')))
  end
  vim.lsp.buf.code_action()
end

local function apply(pattern, title)
  local before = text()
  -- A script has no keystrokes to end an undo step.
  vim.o.undolevels = vim.o.undolevels
  choose(pattern, title)
  wait(title, function()
    return text() ~= before
  end)
  return before
end

local function assert_has(haystack, needle)
  assert(haystack:find(needle, 1, true), ('%q is not in:\n%s'):format(needle, haystack))
end

local tests = {}

function tests.a_mistake_is_marked_and_cleared()
  open('graph.py')
  go_to('R.exp')
  local row, column = vim.fn.line('.') - 1, vim.fn.col('.') - 1
  vim.api.nvim_buf_set_text(0, row, column, row, column + #'R.exp', { '"é😀" and R.exq' })
  wait('the error', function()
    return #problems() > 0
  end)
  local found = problems()
  assert(#found == 1 and found[1].code == 'unknown-member', vim.inspect(found))
  assert(vim.fn.getline(row + 1):sub(found[1].col + 1, found[1].end_col) == 'exq', vim.inspect(found))
  vim.cmd.undo()
  wait('the error to go', function()
    return #problems() == 0
  end)
end

function tests.hover_shows_what_is_inferred()
  open('graph.py')
  assert_has(hover('y = R.add'), 'y: R.Tensor((n, 2), dtype="float32")')
  open('matmul.py')
  assert_has(hover([[A\[vi]]), 'A: T.Buffer((100, 64), "float32")')
  assert_has(hover('k in T.grid'), '0 <= k < 64')
  assert_has(hover('vk, vj'), 'reduce')
end

function tests.an_action_is_one_undo_step()
  open('graph.py')
  local before = apply('def layer', 'LambdaLift: lift layer to main_layer')
  assert_has(text(), 'so lifting it makes a closure.\n    @R.function(private=True)\n    def main_layer(')
  vim.cmd.undo()
  assert(text() == before, 'one undo does not restore the text')
end

function tests.loops_are_scheduled_in_place()
  open('matmul.py')
  apply('j, k in', 'reorder: swap j and k')
  apply('i, k, j in', 'split: split i by 4$')
  assert_has(text(), 'for i_0, i_1, k, j in T.grid(M // 4, 4, 64, 32):  # rows, columns, then the sum')
  assert_has(text(), 'assert M % 4 == 0')
end

function tests.an_illegal_reorder_gives_its_reason()
  open('matmul.py')
  go_to('+= A')
  vim.api.nvim_set_current_line('            C[vi + 1, vj] = C[vi, vj + 1]')
  local before, told = text(), ''
  vim.notify = function(message)
    told = message
  end
  vim.lsp.handlers['window/showMessage'] = function(_, params)
    told = params.message
  end
  choose('i, j, k in', 'swap i and j')
  wait('the reason', function()
    return told:find('the new order would reverse that', 1, true) ~= nil
  end)
  assert(text() == before, 'the text has changed')
end

---@param command string
local function preview(command)
  vim.cmd(command)
  wait('the preview', function()
    return vim.wo.diff
  end)
end

---@param key string
local function press(key)
  vim.api.nvim_feedkeys(vim.keycode(key), 'mtx', false)
end

---@param run fun()
---@return string
local function message_from(run)
  local told
  vim.notify = function(message)
    told = message
  end
  run()
  wait('a message', function()
    return told ~= nil
  end)
  return told
end

function tests.a_pass_is_previewed_and_applied_only_when_accepted()
  open('graph.py')
  go_to('def layer')
  local before = text()
  preview('TvmscriptPass relax.DeadCodeElimination( ["main"] )')
  assert(not text():find('unused'), text())
  press('q')
  assert(text() == before and vim.fn.tabpagenr('$') == 1, 'discarding leaves something behind')

  vim.ui.select = function(items, options, pick)
    pick(vim.iter(items):find(function(item)
      return options.format_item(item) == 'relax.LambdaLift: lift layer to main_layer'
    end))
  end
  vim.ui.input = function(options, answer)
    answer(options.default)
  end
  preview('TvmscriptPass')
  local proposed = text()
  assert_has(proposed, 'def main_layer(')
  press('<CR>')
  assert(vim.bo.modified and text() == proposed, 'the buffer differs from its preview')
  vim.cmd.undo()
  assert(text() == before, 'one undo does not restore the text')
end

function tests.a_pipeline_is_previewed_pass_by_pass()
  open('graph.py')
  go_to('def layer')
  local source, titles = vim.api.nvim_get_current_buf(), {}
  local told = message_from(function()
    vim.cmd('TvmscriptPipeline tidy')
    local timer = assert(vim.uv.new_timer())
    timer:start(20, 20, vim.schedule_wrap(function()
      if vim.wo.winbar ~= '' then
        table.insert(titles, vim.wo.winbar)
        press('<CR>')
      end
    end))
    vim.wait(10000, function()
      return not table.concat(vim.api.nvim_buf_get_lines(source, 0, -1, true)):find('unused')
    end)
    timer:close()
  end)
  assert_has(told, 'the pipeline tidy is finished')
  assert(#titles > 1, vim.inspect(titles))
  assert_has(titles[1], 'Enter applies ')
  assert_has(titles[#titles], ' of 5')
end

function tests.relay_is_highlighted_and_checked()
  vim.cmd.edit(vim.fn.tempname() .. '.relay')
  vim.api.nvim_buf_set_lines(0, 0, -1, true, { '#[version = "0.0.5"]', 'def @main() { %missing }' })
  assert(vim.bo.filetype == 'relay' and vim.fn.synID(2, 1, 1) > 0, 'there is no highlighting')
  assert(vim.wait(10000, function()
    return #problems() == 1
  end))
  vim.cmd.bwipeout({ bang = true })
end

function tests.a_preview_of_an_older_text_is_not_applied()
  open('graph.py')
  go_to('def layer')
  local source = vim.api.nvim_get_current_buf()
  local expected = '# A new line.\n' .. text()
  preview('TvmscriptPass LambdaLift')
  vim.api.nvim_buf_set_lines(source, 0, 0, true, { '# A new line.' })
  local told = message_from(function()
    press('<CR>')
  end)
  assert_has(told, 'nothing was applied')
  assert(text() == expected, text())
end

function tests.a_schedule_comes_from_a_file_or_from_the_prompt()
  open('matmul.py')
  go_to('T.grid')
  preview('TvmscriptSchedule examples/tile.py')
  press('<CR>')
  assert_has(text(), 'for i_0, k, i_1, j in')
  vim.cmd.write({ mods = { silent = true } })
  vim.ui.input = function(_, answer)
    answer('a, b, c, d = sch.get_loops(sch.get_sblock("product")); sch.reorder(d, c)')
  end
  preview('TvmscriptSchedule')
  press('<CR>')
  assert_has(text(), 'for i_0, k, j, i_1 in')
end

function tests.a_step_asks_for_its_argument_and_is_exported()
  open('matmul.py')
  vim.ui.input = function(_, answer)
    answer('2')
  end
  choose('i, j, k', 'split:? i by…')
  wait('the preview', function()
    return vim.wo.diff
  end)
  press('<CR>')
  go_to('T.grid')
  vim.cmd.TvmscriptExport()
  wait('the window', function()
    return vim.bo.buftype == 'nofile'
  end)
  assert_has(text(), 'factors=[None, 2]')
  press('q')
end

function tests.a_refused_command_says_why()
  open('matmul.py')
  assert_has(message_from(vim.cmd.TvmscriptInferred), 'not in a TVMScript definition')
  go_to('T.grid')
  for command, reason in pairs({
    ['TvmscriptPass LambdaLif'] = 'did you mean `LambdaLift`?',
    ['TvmscriptPass LambdaLift'] = 'nothing to change',
    ['TvmscriptSchedule missing.py'] = 'cannot read missing.py',
  }) do
    local told = message_from(function()
      vim.cmd(command)
    end)
    assert_has(told, reason)
  end
end

function tests.an_unsaved_change_is_compared_with_the_file()
  open('matmul.py')
  go_to('T.grid')
  assert_has(message_from(vim.cmd.TvmscriptCompare), 'are the same program')
  vim.cmd('%s/i, j, k in T.grid(M, 32, 64)/j, i, k in T.grid(32, M, 64)/')
  assert_has(message_from(vim.cmd.TvmscriptCompare), 'gives the same results')
  vim.cmd('%s/] \\* B/] + B/')
  assert_has(message_from(vim.cmd.TvmscriptCompare), '`C` differs in')
end

function tests.the_inferred_definition_opens_beside_the_file()
  open('matmul.py')
  go_to('T.grid')
  vim.cmd.TvmscriptInferred()
  wait('the window', function()
    return vim.bo.buftype == 'nofile'
  end)
  assert_has(text(), 'T.writes(C[vi, vj])')
  press('q')
  assert(vim.fn.winnr('$') == 1, 'q does not close the window')
end

function tests.health_finds_the_program_or_misses_it()
  ---@return string
  local function report()
    vim.cmd('silent checkhealth tvmscript')
    wait('the report', function()
      return text():find('Its messages are in') ~= nil
    end)
    local shown = text()
    vim.cmd.bwipeout()
    return shown
  end
  open('matmul.py')
  assert_has(report(), 'OK tvmscript ')
  local path = vim.env.PATH
  vim.env.PATH = vim.fn.tempname()
  local without = report()
  vim.env.PATH = path
  assert_has(without, 'ERROR tvmscript is not found')
end

function tests.saving_the_settings_checks_the_file_again()
  local folder = vim.fn.tempname()
  vim.fn.mkdir(folder)
  vim.fn.filecopy('examples/matmul.py', folder .. '/matmul.py')
  vim.cmd.edit({ folder .. '/matmul.py', bang = true })
  local kernel = vim.api.nvim_get_current_buf()
  wait('the server', function()
    return #vim.lsp.get_clients({ bufnr = kernel, name = 'tvmscript' }) == 1
  end)
  assert_has(hover('vi, vj, vk'), 'vi')
  vim.cmd.split(folder .. '/tvmscript.toml')
  vim.api.nvim_buf_set_lines(0, 0, -1, true, { 'tvm-version = "0.19"' })
  vim.cmd('silent write | close')
  wait('an error for the newer spelling', function()
    return #vim.diagnostic.get(kernel) > 0
  end)
end

function tests.a_test_has_a_lens_and_its_failure_a_warning()
  open('test_transforms.py')
  local function title()
    local first = vim.lsp.codelens.get(vim.lsp.codelens.enable and { bufnr = 0 } or 0)[1]
    return first and (first.lens or first).command.title
  end
  wait('a lens', function()
    return title() == 'passed'
  end)
  vim.cmd('silent %substitute/R.add(v, v)/R.multiply(v, v)/')
  wait('a warning', function()
    return #problems() == 1
  end)
  apply('R.multiply', 'Update `Expected`')
  assert_has(text(), 'doubled = R.add(v, v)  # all that is left')
end

function tests.every_command_has_help()
  local folder = vim.fn.tempname()
  vim.fn.mkdir(folder .. '/doc', 'p')
  vim.fn.filecopy('editors/nvim/doc/tvmscript.txt', folder .. '/doc/tvmscript.txt')
  vim.cmd.helptags(folder .. '/doc')
  local tags = table.concat(vim.fn.readfile(folder .. '/doc/tags'), '\n')
  local commands = vim.fn.getcompletion('Tvmscript', 'command')
  assert(#commands > 0, 'no command is defined')
  for _, name in ipairs(commands) do
    assert_has(tags, '*:' .. name .. '*')
  end
end

local failed = 0
for name, test in vim.spairs(tests) do
  local passed, problem = pcall(test)
  failed = failed + (passed and 0 or 1)
  io.write(name, passed and ': ok' or ': FAILED\n' .. problem, '\n')
end
io.write(('%d passed, %d failed\n'):format(vim.tbl_count(tests) - failed, failed))
os.exit(failed == 0 and 0 or 1)
