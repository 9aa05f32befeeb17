# Regenerate with: go tool -modfile=tools/go.mod buf generate
version: v2
plugins:
  - local: [go, tool, -modfile=tools/go.mod, protoc-gen-go]
    out: .
    opt: paths=source_relative
