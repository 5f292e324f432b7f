package report

import (
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/netverbs/netverbs/cmd/rdmaperf/internal/trace"
	"github.com/netverbs/netverbs/cmd/rdmaperf/internal/units"
)

// Sample prints what a traced process did, under a title.
func Sample(w io.Writer, title string, s trace.Sample, withHistogram bool) {
	if len(s.Commands) == 0 && len(s.CMEvents) == 0 && s.CompletionEvents == 0 {
		fmt.Fprintf(w, "%s: no commands or events\n", title)
		return
	}
	const row = "%-24s %9s %7s %8s %8s %8s %9s\n"
	fmt.Fprintf(w, "\n"+row, title, "calls", "errors", "mean µs", "p50 µs", "p99 µs", "max µs")
	us := units.Micros
	for _, c := range s.Commands {
		fmt.Fprintf(w, row, "  "+c.Name, fmt.Sprint(c.Calls), fmt.Sprint(c.Errors), us(c.Mean), us(c.P50), us(c.P99), us(c.Max))
	}
	if len(s.CMEvents) > 0 {
		var events []string
		for _, name := range slices.Sorted(maps.Keys(s.CMEvents)) {
			events = append(events, fmt.Sprintf("%s %d", name, s.CMEvents[name]))
		}
		list(w, "CM events: ", events...)
	}
	fmt.Fprintf(w, "completion events: %d\n", s.CompletionEvents)
	if d := s.Delay; d != nil {
		list(w, "from event to collection: ", "p50 "+units.Duration(d.P50), "p99 "+units.Duration(d.P99), "max "+units.Duration(d.Max))
		if withHistogram {
			bars(w, d)
		}
	}
}
