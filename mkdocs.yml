site_name: fastcv
site_description: Cross-validation for about the cost of one fit
# With plain .html links, the built site can also be read straight from disk.
use_directory_urls: false
strict: true

# Under `strict`, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  # The site loads nothing from another host.
  font: false
  icon:
    logo: material/view-grid-outline
  palette:
    primary: indigo
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.tabs
    - navigation.top
    - search.highlight

extra_css:
  - site.css

hooks:
  - scripts/site_hooks.py

watch:
  - fastcv
  - CHANGELOG.md
  - CONTRIBUTING.md

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # Headings get the same anchors as on GitHub.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options:
              # Docstrings leave the types of some values to the text.
              warn_missing_types: false
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Home: index.md
  - User guide:
      - Getting started:
          - drop-ins.md
          - guide.md
          - folds.md
          - metrics.md
          - plots.md
      - Validating a model:
          - comparing.md
          - ranking.md
          - resampling.md
          - bootstrap.md
          - backtests.md
      - Building a model:
          - pipelines.md
          - tuning.md
          - selection.md
          - imbalanced.md
          - several-targets.md
      - Inspecting a model:
          - coefficients.md
          - fold-models.md
      - Working from the shell:
          - command-line.md
          - data-files.md
      - Running and storing:
          - large-data.md
          - threads-and-compiling.md
          - limits.md
          - stored-data.md
  - Examples:
      - Porting a loop: examples/porting-a-loop.md
      - A clinical model: examples/clinical.md
      - Selecting features: examples/selecting-features.md
      - Wide data: examples/wide-data.md
      - Spectra: examples/spectra.md
      - A backtest: examples/backtest.md
      - Column subsets: examples/column-subsets.md
  - API reference:
      - Overview: api.md
      - api/evaluate.md
      - api/drop-ins.md
      - api/tuning.md
      - api/selection.md
      - api/estimators.md
      - api/errors.md
  - Speed and accuracy:
      - engines.md
      - benchmarks.md
      - simulations.md
      - speed.md
  - Methods:
      - Overview: methods/README.md
      - Linear models:
          - methods/ridge.md
          - methods/lasso.md
          - methods/pls.md
          - methods/pcr.md
          - methods/logistic.md
          - methods/glm.md
          - methods/conjugate-gradients.md
          - methods/gradient-descent.md
      - Other models:
          - methods/svm.md
          - methods/kernel-methods.md
          - methods/discriminant.md
          - methods/naive-bayes.md
          - methods/neighbours.md
          - methods/forests.md
      - Pipelines:
          - methods/steps.md
          - methods/text.md
          - methods/subsets.md
      - Backtests:
          - methods/running-sums.md
          - methods/warm-starts.md
      - Scores:
          - methods/auc.md
          - methods/tests-and-intervals.md
          - methods/bootstrap.md
      - methods/planner.md
      - methods/tolerances.md
  - Development:
      - contributing.md
      - architecture.md
      - testing.md
      - methods/pickle-format.md
      - changelog.md
