# `system`, because the program needs the environment that has its framework. `args` names the program.
- id: miscast-check
  name: miscast check
  description: Tries a training job at its real size on a virtual GPU
  entry: miscast check --format concise
  language: system
  types_or: [python, jupyter, toml, yaml]
  pass_filenames: false
  verbose: true # or a job that was stopped at its first line would show only as "Passed"
