site_name: grenade
site_dir: build/site
use_directory_urls: false
strict: true
validation: { omitted_files: warn, unrecognized_links: warn, anchors: warn }
hooks: [tools/site_pages.py]
not_in_nav: /examples/

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [tools/site_members.py]
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            line_length: 80
            members_order: alphabetical
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_signature_annotations: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Start:
      - tour.md
      - Coming from PyTorch: migrating.md
  - Models: [layers.md, models.md, numpy.md, transformations.md, sequences.md, attention.md, custom-layers.md]
  - Training: [training.md, optimizers.md, debugging.md, data.md, recipes.md, gpu.md, distributed.md]
  - Tables: [tables.md, scikit-learn.md]
  - Checking: [types.md, static-checking.md]
  - Deploying: [inference.md, interop.md, c.md]
  - Reference:
      - reference/networks.md
      - reference/layers.md
      - reference/sequences.md
      - reference/models.md
      - reference/training.md
      - reference/losses.md
      - reference/optimizers.md
      - reference/data.md
      - reference/interop.md
      - reference/kernels.md
  - Details: [performance.md, benchmarking.md, kernels.md, limits.md, format.md, changelog.md, architecture.md]
