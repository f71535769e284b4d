//go:build tools

package main

import "testing"

func TestScriptsWithTools(t *testing.T) { runScripts(t, "tools") }
