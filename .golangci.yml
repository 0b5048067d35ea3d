version: "2"

run:
  build-tags: [e2e]

linters:
  default: standard
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gocognit
    - gocritic
    - lll
    - makezero
    - misspell
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - rowserrcheck
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    # The stages of admission and of the fetcher. internal/test/layout holds the rules that must see indirect imports.
    depguard:
      rules:
        pod:
          files: ["**/internal/inject/pod/**", "**/internal/inject/finding/**", "!$test"]
          deny:
            - {pkg: github.com/latchkey-k8s/latchkey/internal/inject/want, desc: comes later}
            - {pkg: github.com/latchkey-k8s/latchkey/internal/inject/layout, desc: comes later}
            - {pkg: github.com/latchkey-k8s/latchkey/internal/inject/check, desc: comes later}
            - {pkg: github.com/latchkey-k8s/latchkey/internal/inject/patch, desc: comes later}
            - {pkg: github.com/latchkey-k8s/latchkey/internal/inject/reinject, desc: is unknown to the stages}
            - {pkg: github.com/latchkey-k8s/latchkey/internal/vaultagent, desc: is unknown to the stages}
        want:
          files: ["**/internal/inject/want/**", "!$test"]
          deny:
            - {pkg: github.com/latchkey-k8s/latchkey/internal/inject/layout, desc: comes later}
            - {pkg: github.com/latchkey-k8s/latchkey/internal/inject/check, desc: comes later}
            - {pkg: github.com/latchkey-k8s/latchkey/internal/inject/patch, desc: comes later}
            - {pkg: github.com/latchkey-k8s/latchkey/internal/inject/reinject, desc: is unknown to the stages}
            - {pkg: github.com/latchkey-k8s/latchkey/internal/vaultagent, desc: is unknown to the stages}
        layout:
          files: ["**/internal/inject/layout/**", "!$test"]
          deny:
            - {pkg: github.com/latchkey-k8s/latchkey/internal/inject/check, desc: comes later}
            - {pkg: github.com/latchkey-k8s/latchkey/internal/inject/patch, desc: comes later}
            - {pkg: github.com/latchkey-k8s/latchkey/internal/inject/reinject, desc: is unknown to the stages}
            - {pkg: github.com/latchkey-k8s/latchkey/internal/vaultagent, desc: is unknown to the stages}
        check:
          files: ["**/internal/inject/check/**", "!$test"]
          deny:
            - {pkg: github.com/latchkey-k8s/latchkey/internal/inject/patch, desc: comes later}
            - {pkg: github.com/latchkey-k8s/latchkey/internal/inject/reinject, desc: is unknown to the stages}
            - {pkg: github.com/latchkey-k8s/latchkey/internal/vaultagent, desc: is unknown to the stages}
        patch:
          files: ["**/internal/inject/patch/**", "!$test"]
          deny:
            - {pkg: github.com/latchkey-k8s/latchkey/internal/inject/check, desc: is no input of a patch}
            - {pkg: github.com/latchkey-k8s/latchkey/internal/inject/reinject, desc: is unknown to the stages}
            - {pkg: github.com/latchkey-k8s/latchkey/internal/vaultagent, desc: is unknown to the stages}
        directories:
          files: ["**/internal/fetch/secretdir/**", "**/internal/fetch/statedir/**", "!$test"]
          deny:
            - {pkg: github.com/latchkey-k8s/latchkey/internal/fetch, desc: comes later}
        template:
          files: ["**/internal/fetch/template/**", "!$test"]
          deny:
            - {pkg: github.com/latchkey-k8s/latchkey/internal/fetch/store, desc: runs the sandbox}
            - {pkg: github.com/latchkey-k8s/latchkey/internal/fetch/publish, desc: runs the sandbox}
            - {pkg: github.com/latchkey-k8s/latchkey/internal/fetch/sidecar, desc: runs the sandbox}
        store:
          files: ["**/internal/fetch/store/**", "!$test"]
          deny:
            - {pkg: github.com/latchkey-k8s/latchkey/internal/fetch/publish, desc: comes later}
            - {pkg: github.com/latchkey-k8s/latchkey/internal/fetch/sidecar, desc: comes later}
        publish:
          files: ["**/internal/fetch/publish/**", "!$test"]
          deny:
            - {pkg: github.com/latchkey-k8s/latchkey/internal/fetch/sidecar, desc: comes later}
    gocognit:
      min-complexity: 30
    lll:
      line-length: 140
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-keys-type
        - name: error-naming
        - name: error-return
        - name: exported
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-equal
        - name: unreachable-code
  exclusions:
    presets: [std-error-handling]
    rules:
      # Only the public packages promise a comment on every name.
      - path: ^(internal|cmd)/
        linters: [revive]
        text: "^exported:"
      # A row of a test's table reads best on one line, and subtests add up to a complexity that none of them has.
      - path: _test\.go$
        linters: [bodyclose, gocognit, lll]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
