version: "2"

run:
  tests: true
  build-tags: [clients]
  allow-serial-runners: true

linters:
  default: none
  enable:
    - depguard
    - errcheck
    - errorlint
    - govet
    - ineffassign
    - misspell
    - revive
    - staticcheck
    - unconvert
    - unused
  settings:
    # Imports point down the layers: app > front > cluster > topics > storage > base.
    # A test may import a higher layer, so as to run against the real thing.
    depguard:
      rules:
        front:
          files: ["**/internal/front/**", "!$test"]
          deny:
            - {pkg: geminga/internal/app, desc: app is above front}
        cluster:
          files: ["**/internal/cluster/**", "!$test"]
          deny:
            - {pkg: geminga/internal/app, desc: app is above cluster}
            - {pkg: geminga/internal/front, desc: front is above cluster}
        topics:
          files: ["**/internal/topics/**", "!$test"]
          deny:
            - {pkg: geminga/internal/app, desc: app is above topics}
            - {pkg: geminga/internal/front, desc: front is above topics}
            - {pkg: geminga/internal/cluster, desc: cluster is above topics}
        storage:
          files: ["**/internal/storage/**", "!$test"]
          deny:
            - {pkg: geminga/internal/app, desc: app is above storage}
            - {pkg: geminga/internal/front, desc: front is above storage}
            - {pkg: geminga/internal/cluster, desc: cluster is above storage}
            - {pkg: geminga/internal/topics, desc: topics is above storage}
        base:
          files: ["**/internal/base/**", "!$test"]
          deny:
            - {pkg: geminga/internal/app, desc: app is above base}
            - {pkg: geminga/internal/front, desc: front is above base}
            - {pkg: geminga/internal/cluster, desc: cluster is above base}
            - {pkg: geminga/internal/topics, desc: topics is above base}
            - {pkg: geminga/internal/storage, desc: storage is above base}

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes: [geminga]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
