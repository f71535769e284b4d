// Command otel extracts a file's stack deltas with OpenTelemetry's profiler, and discards them.
package main

import (
	"log"
	"os"

	"go.opentelemetry.io/ebpf-profiler/nativeunwind/elfunwindinfo"
)

func main() {
	if _, err := elfunwindinfo.Extract(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}
