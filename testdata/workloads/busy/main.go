// Busy keeps encoding, hashing, sorting and the collector busy. With cgo it also calls C.
package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"sort"
)

var inC = func() {}

func main() {
	for round := 0; ; round++ {
		words := make([]string, 5000)
		for i := range words {
			words[i] = fmt.Sprint((i + round) * 7919 % 10007)
		}
		sort.Strings(words)
		text, _ := json.Marshal(words)
		_ = json.Unmarshal(text, &words)
		sha256.Sum256(text)
		inC()
	}
}
