package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

func output(line string) string {
	args := strings.Fields(line)
	out, err := exec.Command(args[0], args[1:]...).Output()
	if err != nil {
		log.Fatalf("%s: %v", line, err)
	}
	return strings.TrimSpace(string(out))
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

// contender is a command line, and its medians once raced.
type contender struct {
	name, line     string
	wall, cpu, mib float64 // times in milliseconds
}

// race runs the contenders in turn, so that a busy moment costs all alike. They write to "out".
func race(rounds int, contenders ...*contender) {
	walls := make([][]float64, len(contenders))
	cpus := make([][]float64, len(contenders))
	for round := -1; round < rounds; round++ {
		for i, c := range contenders {
			os.Remove("out")
			args := strings.Fields(c.line)
			if round < 0 { // warms the cache. A child of ours would inherit our own peak memory.
				args = append([]string{"/usr/bin/time", "-f", "%M", "-o", "peak"}, args...)
			}
			cmd := exec.Command(args[0], args[1:]...)
			start := time.Now()
			if err := cmd.Run(); err != nil {
				log.Fatalf("%s: %v", c.line, err)
			}
			if round < 0 {
				c.mib = must(strconv.ParseFloat(strings.TrimSpace(string(must(os.ReadFile("peak")))), 64)) / 1024
				continue
			}
			walls[i] = append(walls[i], time.Since(start).Seconds()*1000)
			cpus[i] = append(cpus[i], (cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()).Seconds()*1000)
		}
	}
	for i, c := range contenders {
		c.wall = median(walls[i])
		c.cpu = median(cpus[i])
	}
}

func heading(title string, columns ...string) {
	fmt.Printf("\n%s\n\n| %s |\n|---%s|\n", title, strings.Join(columns, " | "), strings.Repeat("|--:", len(columns)-1))
}
