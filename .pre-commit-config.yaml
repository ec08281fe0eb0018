# The tools are the environment's own, so they have the versions that `make test` uses.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: system
        types: [python]
      - id: clang-format
        name: clang-format
        entry: clang-format -i
        language: system
        files: \.(cc|cu|h)$
      - id: mypy
        name: mypy
        entry: mypy
        language: system
        types: [python]
        pass_filenames: false
      - id: import-linter
        name: import-linter
        entry: lint-imports
        language: system
        files: ^jaxsparse/.*\.py$
        pass_filenames: false
