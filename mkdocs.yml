site_name: hrqlbayes
theme: readthedocs
use_directory_urls: false
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Getting started: index.md
  - Guides:
      - value-sets.md
      - choices.md
      - trials.md
      - mmrm.md
      - cost-effectiveness.md
      - choosing.md
      - data.md
      - evaluation.md
      - custom-models.md
      - command-line.md
  - Reference:
      - api.md
      - glossary.md
      - instruments.md
      - priors.md
      - methods.md
      - trial-methods.md
      - papers.md
      - sources.md
      - file-format.md
  - Evidence:
      - validation.md
      - speed.md
  - For developers:
      - architecture.md
