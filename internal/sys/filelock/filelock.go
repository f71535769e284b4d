// Package filelock keeps converters from acting on a file whose hard links
// another one is moving. The locks are advisory and held for moments. Other
// programs may hold the same lock for good, so a wait ends after a while.
package filelock

import (
	"os"
	"time"
)

const patience = 10 * time.Second

// Hold locks an open file, and returns the function that unlocks it.
func Hold(f *os.File) (release func()) {
	deadline := time.Now().Add(patience)
	for pause := 100 * time.Microsecond; isHeldElsewhere(f) && time.Now().Before(deadline); pause = min(2*pause, patience/100) {
		time.Sleep(pause)
	}
	return func() { unlock(f) }
}

// HoldPath is Hold for a file that is not open. One that cannot be opened stays unlocked.
func HoldPath(path string) (release func()) {
	f, err := os.OpenFile(path, os.O_RDONLY|nonBlocking, 0)
	if err != nil {
		return func() {}
	}
	Hold(f)
	return func() {
		unlock(f) // a child that was forked meanwhile shares the lock
		_ = f.Close()
	}
}
