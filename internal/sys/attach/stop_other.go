//go:build !linux

package attach

import "errors"

// While calls read while the process is stopped.
func While(int, uint32, func(*Process) error) error {
	return errors.New("a running process can be read only on Linux")
}
