version: "2"
run:
  build-tags: [tools, binutils]
linters:
  default: standard
  enable: [containedctx, errorlint, gocritic, nilerr, nolintlint, predeclared, revive, unconvert, wastedassign]
  settings:
    errcheck:
      # Closing what was only read, and printing, whose failures stick to the buffered writer.
      exclude-functions: [(*os.File).Close, (*github.com/sframegen/sframegen/binfile.File).Close, (*debug/elf.File).Close, (io.ReadCloser).Close,
        (*github.com/sframegen/sframegen/internal/sys/attach.Memory).Close, os.Remove, fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt]
