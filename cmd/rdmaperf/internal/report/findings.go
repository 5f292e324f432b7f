package report

import (
	"fmt"
	"io"
	"strings"

	"github.com/netverbs/netverbs/cmd/rdmaperf/internal/check"
	"github.com/netverbs/netverbs/cmd/rdmaperf/internal/host"
)

// Machine heads a report with what a maintainer would ask first.
func Machine(w io.Writer, info host.Info) {
	list(w, "", append([]string{"rdmaperf " + info.Version, info.GoVersion}, machine(info)[1:]...)...)
}

// Finding prints one check, with its name in a column of the given width. A
// command is never broken, so that it can be pasted.
func Finding(w io.Writer, f check.Finding, nameWidth int) {
	status := string(f.Status)
	if f.Status == check.Failed {
		status = strings.ToUpper(status)
	}
	Wrapped(w, fmt.Sprintf("%-4s  %-*s  ", status, nameWidth, f.Name), f.Detail)
	for _, command := range f.Fix {
		fmt.Fprintf(w, "      fix: %s\n", command)
	}
}

// Tally sums up the checks.
func Tally(w io.Writer, findings []check.Finding) {
	counts := map[check.Status]int64{}
	for _, f := range findings {
		counts[f.Status]++
	}
	list(w, "", fmt.Sprintf("%d passed", counts[check.OK]), fmt.Sprintf("%d failed", counts[check.Failed]),
		when(counts[check.Warning] > 0, "%s", plural(counts[check.Warning], "warning")),
		when(counts[check.Skipped] > 0, "%d skipped", counts[check.Skipped]))
}
