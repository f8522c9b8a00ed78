# The whole repository is audited, because an edit to a script can contradict a config that did not change.
- id: imagebuilder-audit
  name: imagebuilder audit
  description: Find moving references in Dockerfiles, shell scripts and benchmark recipes.
  entry: imagebuilder audit
  language: python
  pass_filenames: false
  always_run: true
