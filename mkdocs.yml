site_name: tailorplan
site_description: Learn what to do next for each individual case
use_directory_urls: false  # so that site/index.html opens without a server
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: readthedocs
  highlightjs: false

nav:
  - index.md
  - Guides:
      - first-look.md
      - timelines.md
      - from-a-log.md
      - measurements.md
      - learners.md
      - layouts.md
      - files.md
      - from-a-simulator.md
      - live-batches.md
      - programmes.md
      - profit.md
      - survival.md
      - doses.md
      - judging.md
      - own-oracle.md
      - scaling-up.md
      - in-production.md
      - service.md
  - Background:
      - methods.md
      - estimates.md
      - paper.md
      - benchmarks.md
      - limits.md
  - Reference:
      - reference-api.md
      - reference-commands.md
      - policy-file.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true

hooks:
  - docs/hooks.py

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: google
            docstring_options: {warn_missing_types: false}
            extensions: [docs/hooks.py:FieldComments]
            filters: ["!^_", "!^(sheet|episodes_in|in_schema|.*_finder|.*_index)$"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
