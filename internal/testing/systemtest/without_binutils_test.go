//go:build tools && !binutils

package systemtest

const haveNewBinutils = false
