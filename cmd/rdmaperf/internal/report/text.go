// Package report prints results, for people in 80 columns and for programs.
package report

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/netverbs/netverbs/cmd/rdmaperf/internal/host"
)

const width = 80

// A Format is a value of -format.
type Format string

const (
	Table     Format = "table"
	JSON      Format = "json"
	Benchstat Format = "benchstat"
)

// Line writes value as one line of JSON.
func Line(w io.Writer, value any) {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // only writing can fail, which the writer records
}

// Wrapped writes text after a label, breaking between words and keeping clear of the label.
func Wrapped(w io.Writer, label, text string) { fill(w, label, strings.Fields(text)) }

// list is Wrapped that breaks only between items.
func list(w io.Writer, label string, items ...string) {
	var pieces []string
	for _, item := range items {
		if item != "" {
			pieces = append(pieces, item+",")
		}
	}
	if last := len(pieces) - 1; last >= 0 {
		pieces[last] = strings.TrimSuffix(pieces[last], ",")
	}
	fill(w, label, pieces)
}

func fill(w io.Writer, label string, pieces []string) {
	indent := strings.Repeat(" ", utf8.RuneCountInString(label))
	line := label
	for i, piece := range pieces {
		switch {
		case i == 0:
			line += piece
		case utf8.RuneCountInString(line+piece) < width:
			line += " " + piece
		default:
			fmt.Fprintln(w, line)
			line = indent + piece
		}
	}
	fmt.Fprintln(w, strings.TrimRight(line, " "))
}

func label(name string) string { return fmt.Sprintf("%-7s ", name) }

// when returns the formatted text, or nothing.
func when(condition bool, format string, args ...any) string {
	if !condition {
		return ""
	}
	return fmt.Sprintf(format, args...)
}

func plural(n int64, noun string) string {
	return fmt.Sprintf("%d %s%s", n, noun, when(n != 1, "s"))
}

func machine(info host.Info) []string {
	return []string{
		info.Name, fmt.Sprintf("%s/%s %s", info.OS, info.Arch, info.Kernel), plural(int64(info.CPUs), "CPU"),
		when(info.GOMAXPROCS != info.CPUs, "GOMAXPROCS %d", info.GOMAXPROCS),
	}
}
