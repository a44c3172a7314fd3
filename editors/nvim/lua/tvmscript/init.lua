-- The commands for the definition at the cursor. Each asks for its argument if none is given.

local Target = require('tvmscript.target')
local views = require('tvmscript.views')

local M = {}

---@param target tvmscript.Target
---@param command string
---@return fun(source: string?)
local function reviewer(target, command)
  return function(source)
    if not source or source == '' then
      return
    end
    target:execute(command, source, function(preview)
      if not preview then
        return vim.notify('tvmscript: nothing to change')
      end
      views.compare(target.buffer, preview.text, function()
        target:apply(preview.edit)
      end)
    end)
  end
end

---@param pass { name: string, doc: string, effect: string|vim.NIL|nil }
---@return string
local function describe(pass)
  return ('%s: %s'):format(pass.name, type(pass.effect) == 'string' and pass.effect or pass.doc)
end

---@param call string? such as `LambdaLift` or `DeadCodeElimination(["main"])`
function M.apply_pass(call)
  local target = Target.at_cursor()
  if not target then
    return
  end
  local review = reviewer(target, 'previewPass')
  if call then
    return review(call)
  end
  target:execute('listPasses', nil, function(passes)
    vim.ui.select(passes, { prompt = 'Apply pass', format_item = describe }, function(pass)
      if pass then
        vim.ui.input({ prompt = 'Add arguments, if any: ', default = pass.name .. '()' }, review)
      end
    end)
  end)
end

--- Previews each pass that changes something. Each is an undo step, and discarding one ends the pipeline.
---@param target tvmscript.Target
---@param pipeline { name: string, passes: string[] }
---@param index integer
local function step(target, pipeline, index)
  local call = pipeline.passes[index]
  if not call then
    return vim.notify(('tvmscript: the pipeline %s is finished'):format(pipeline.name))
  end
  target:execute('previewPass', call, function(preview)
    if not preview then
      return step(target, pipeline, index + 1)
    end
    views.compare(target.buffer, preview.text, function()
      if target:apply(preview.edit) then
        step(target:moved_to(preview.position), pipeline, index + 1)
      end
    end, ('%s, pass %d of %d'):format(call, index, #pipeline.passes))
  end)
end

---@param name string?
function M.step_pipeline(name)
  local target = Target.at_cursor()
  if not target then
    return
  end
  target:execute('listPipelines', nil, function(pipelines)
    local function start(pipeline)
      return pipeline and step(target, pipeline, 1)
    end
    local function listed(pipeline)
      return ('%s: %s'):format(pipeline.name, table.concat(pipeline.passes, ', '))
    end
    for _, pipeline in ipairs(pipelines) do
      if pipeline.name == name then
        return start(pipeline)
      end
    end
    vim.ui.select(pipelines, { prompt = 'Step through pipeline', format_item = listed }, start)
  end)
end

---@param path string? of a schedule script
function M.apply_schedule(path)
  local target = Target.at_cursor()
  if not target then
    return
  end
  local review = reviewer(target, 'previewSchedule')
  if not path then
    return vim.ui.input({ prompt = 'Calls on sch, separated by semicolons: ' }, review)
  end
  if vim.fn.filereadable(path) == 0 then
    return vim.notify('tvmscript: cannot read ' .. path, vim.log.levels.WARN)
  end
  review(table.concat(vim.fn.readfile(path), '\n'))
end

--- Asks for each `<placeholder>` that a code action has left in a script, and then previews the script.
---@param script string
function M.fill_in_schedule(script)
  local target = Target.at_cursor()
  if not target then
    return
  end
  local function ask(done, rest)
    local before, name, after = rest:match('^(.-)<(%l[%l ]*)>(.*)$')
    if not name then
      return reviewer(target, 'previewSchedule')(done .. rest)
    end
    vim.ui.input({ prompt = ('%s in %s: '):format(name, done .. rest) }, function(answer)
      if answer and answer ~= '' then
        ask(done .. before .. answer, after)
      end
    end)
  end
  ask('', script)
end

function M.export_schedule()
  local target = Target.at_cursor()
  if target then
    target:execute('printSchedule', nil, views.show_beside)
  end
end

---@type fun()?
local cancel_run

--- Stops the comparison that is running, if any.
function M.stop()
  if cancel_run then
    cancel_run()
    cancel_run = nil
  end
end

---@param definition string? another one in this file; by default, the same one in the file as it is saved
function M.compare_runs(definition)
  local target = Target.at_cursor()
  if not target then
    return
  end
  local path = vim.api.nvim_buf_get_name(target.buffer)
  if not definition and vim.fn.filereadable(path) == 0 then
    return vim.notify('tvmscript: this buffer has not been saved', vim.log.levels.WARN)
  end
  M.stop()
  local other = definition and { definition = definition } or { text = table.concat(vim.fn.readfile(path), '\n') }
  cancel_run = target:execute('compareRuns', other, function(verdict)
    vim.notify('tvmscript: ' .. verdict)
  end)
end

function M.show_inferred()
  local target = Target.at_cursor()
  if target then
    target:execute('printInferred', nil, views.show_beside)
  end
end

return M
