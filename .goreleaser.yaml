# docs/install.md says how to make a release or a snapshot.
version: 2
project_name: geminga

before:
  hooks:
    - deploy/write-completions build/completions

builds:
  - main: ./cmd/geminga
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags: ["-s -w -X geminga/internal/app/cli.release=v{{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"
    goos: [linux, darwin]
    goarch: [amd64, arm64]

# A snapshot sorts after the last release and after earlier snapshots, and before the next release.
# In a repository with no remote, GoReleaser knows no commit.
snapshot:
  version_template: >-
    {{ incpatch .Version }}-dev
    {{- if ne .ShortCommit "none" }}.{{ .CommitTimestamp }}.g{{ .ShortCommit }}{{ end }}
    {{- if .IsGitDirty }}.dirty{{ end }}

archives:
  - formats: [tar.gz]
    wrap_in_directory: true
    files:
      - LICENSE
      - README.md
      - docs
      - {src: build/completions/*, dst: completions}

nfpms:
  - formats: [deb]
    file_name_template: "{{ .ConventionalFileName }}"
    maintainer: The geminga authors
    section: net
    priority: optional
    license: Apache-2.0
    description: |-
      message broker for the clients of Apache Pulsar and Apache Kafka
      It runs as one process, or as a node of a cluster, and syncs each message to
      disk before it confirms it.
    dependencies: [init-system-helpers, passwd]
    recommends: [ca-certificates]
    mtime: "{{ .CommitDate }}"
    contents:
      - {src: deploy/debian/geminga.service, dst: /usr/lib/systemd/system/geminga.service, file_info: &readable {mode: 0644}}
      - {src: deploy/debian/geminga.conf, dst: /etc/geminga/geminga.conf, type: config, file_info: *readable}
      - {src: deploy/debian/geminga.default, dst: /etc/default/geminga, type: config, file_info: *readable}
      - {src: build/completions/geminga.bash, dst: /usr/share/bash-completion/completions/geminga, file_info: *readable}
      - {src: build/completions/geminga.zsh, dst: /usr/share/zsh/vendor-completions/_geminga, file_info: *readable}
      - {src: build/completions/geminga.fish, dst: /usr/share/fish/vendor_completions.d/geminga.fish, file_info: *readable}
      - {src: LICENSE, dst: /usr/share/doc/geminga/copyright, file_info: *readable}
      - {src: docs/*.md, dst: /usr/share/doc/geminga/, file_info: *readable}
    scripts:
      postinstall: deploy/debian/postinst
      preremove: deploy/debian/prerm
      postremove: deploy/debian/postrm

checksum:
  name_template: checksums.txt

# The files are left in dist/, and uploaded nowhere.
release:
  disable: true
