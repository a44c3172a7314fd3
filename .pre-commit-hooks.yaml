- id: tvmscript
  name: tvmscript check
  description: Reports mistakes in TVMScript.
  entry: tvmscript check
  language: python
  types: [python]
  # It already spreads its files over every core.
  require_serial: true
