site_name: gbias
site_dir: build/site
use_directory_urls: false
strict: true
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/pages.py]
validation:
  omitted_files: warn
  anchors: warn

nav:
  - Home: index.md
  - Tutorials:
      - A smaller model: tutorial.md
      - Faster dynamics: tutorial-dynamics.md
  - How-to:
      - Analyse a model: models.md
      - Look inside a model: layers.md
      - Choose widths and degrees: surveys.md
      - Shrink a model: shrinking.md
      - Speed up a potential: potentials.md
      - Watch a training loop: training.md
      - Compare models: comparing.md
      - Penalise, project and ablate: acting.md
      - Measure invariance: invariance.md
      - Find the irreps along an orbit: orbits.md
      - Save and export runs: runs.md
      - Draw plots and pages: reports.md
      - Measure an escnn model: escnn.md
      - Measure an e3nn model: e3nn.md
      - Measure a MACE or graph model: graphs.md
      - Extend gbias: extending.md
  - Gallery: gallery.md
  - Reference:
      - spectra.md
      - spaces.md
      - groups.md
      - lie-groups.md
      - limits.md
      - performance.md
  - The papers:
      - linear.md
      - transformation-networks.md
  # docs/pages.py adds the API.

theme:
  name: material
  font: false
  features: [navigation.tabs, content.code.copy, search.highlight]
extra_css: [site.css]

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., plugins]
          options:
            docstring_options:
              warn_missing_types: false
              returns_named_value: false
              returns_multiple_items: false
            docstring_section_style: list
            extensions: [docs/pages.py]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false
