// Command bench runs rdmaperf and a C peer in turn, and prints their ratios. hack/bench starts it.
package main

import (
	"flag"
	"fmt"
	"log"
	"regexp"
	"slices"
)

// A clock is what a row is measured in.
type clock string

const (
	wall         clock = "wall"
	instructions clock = "instructions" // under hack/vm -i, where one takes a nanosecond
)

func main() {
	log.SetFlags(0)
	rdmaperf := flag.String("rdmaperf", "rdmaperf", "the `path` of rdmaperf")
	cmrate := flag.String("cmrate", "cmrate", "the `path` of cmrate")
	rounds := flag.Int("rounds", 5, "how often to run each pair")
	pattern := flag.String("run", "", "run only the rows that match this `regexp`")
	only := flag.String("clock", "", "run only the rows that a guest measures in `wall` time or in instructions")
	list := flag.Bool("list", false, "print the rows' names and stop")
	flag.Parse()
	wanted, err := regexp.Compile(*pattern)
	if err != nil {
		log.Fatalf("bench: -run: %v", err)
	}
	chosen := slices.DeleteFunc(rows(), func(r row) bool {
		return !wanted.MatchString(r.name) || *only != "" && r.clock != clock(*only)
	})
	if *list {
		for _, r := range chosen {
			fmt.Println(r.name)
		}
		return
	}

	bed, err := newBed(*rdmaperf, *cmrate, clock(*only))
	if err != nil {
		log.Fatalf("bench: %v", err)
	}
	printHeading(bed, *rounds)
	var failures int
	for _, r := range chosen {
		if result, err := bed.compare(r, *rounds); err != nil {
			log.Printf("%s: %v", r.name, err)
			failures++
		} else {
			printResult(r, result)
		}
	}
	if failures > 0 {
		log.Fatalf("bench: %d rows could not be measured", failures)
	}
}
