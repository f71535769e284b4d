//go:build binutils

package main

import "testing"

func TestScriptsWithBinutils(t *testing.T) { runScripts(t, "binutils") }
