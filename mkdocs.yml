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
  - Stories:
      - story-study.md
      - story-campaign.md
      - story-dose.md
  - Your data:
      - first-look.md
      - from-a-log.md
      - layouts.md
      - files.md
      - timelines.md
      - measurements.md
  - Your question:
      - survival.md
      - doses.md
      - profit.md
      - programmes.md
      - judging.md
      - from-a-simulator.md
      - live-batches.md
  - At work:
      - in-production.md
      - service.md
      - learners.md
      - own-oracle.md
      - scaling-up.md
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
