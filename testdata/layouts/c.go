package main

// static int two(void) { return 2; }
import "C"

func init() {
	if C.two() != 2 {
		panic(1)
	}
}
