version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - errorlint
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    misspell:
      ignore-rules: [misspelt, spelt]
    revive:
      rules:
        - name: exported
          arguments: [disableStutteringCheck]
        - name: package-comments
        - name: context-as-argument
        - name: indent-error-flow
        - name: receiver-naming
        - name: var-naming
  exclusions:
    presets: [std-error-handling]
    rules:
      - linters: [staticcheck] # a message may start with the program's name
        text: ST1005
        source: '(errors\.New|fmt\.Errorf)\(.Muster'
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [muster]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
