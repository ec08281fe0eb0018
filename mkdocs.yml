site_name: jaxsparse
site_dir: build/site
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - Using the library: [concepts.md, tutorial.md, api.md, extending.md, migrating.md]
  - Networks: [models.md, transformers.md, scene_flow.md, export.md]
  - Data: [data.md, files.md, writing.md]
  - Training: [training.md, customising.md, runs.md, distributed.md]
  - Labelling: [labelling.md, surveys.md]
  - Speed: [gpu.md, performance.md, architecture.md]
  - Reference:
      - reference/index.md
      - reference/nn.md
      - reference/models.md
      - reference/data.md
      - reference/train.md
      - reference/inference.md
      - reference/interop.md
      - reference/extend.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_source: false
            filters: public
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
