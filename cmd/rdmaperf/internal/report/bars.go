package report

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/netverbs/netverbs/cmd/rdmaperf/internal/histogram"
)

// bars draws a histogram. A run of empty bins takes one line.
func bars(w io.Writer, s *histogram.Summary) {
	const longest = 42
	var bins []histogram.Bin
	var most int64
	for _, bin := range s.Bins {
		if last := len(bins) - 1; last >= 0 && bin.Count == 0 && bins[last].Count == 0 {
			bins[last].To = bin.To
			continue
		}
		bins, most = append(bins, bin), max(most, bin.Count)
	}
	for _, bin := range bins {
		bar := strings.Repeat("#", int((bin.Count*longest+most-1)/most))
		line := fmt.Sprintf("%7s to %7s %11d %5.1f%% %s", edge(bin.From), edge(bin.To), bin.Count, 100*float64(bin.Count)/float64(s.Count), bar)
		fmt.Fprintln(w, strings.TrimRight(line, " "))
	}
}

// edge prints a round time with no spare digits.
func edge(d time.Duration) string {
	value := float64(d)
	for _, unit := range []string{"ns", "µs", "ms"} {
		if value < 1000 {
			return strconv.FormatFloat(value, 'f', -1, 64) + " " + unit
		}
		value /= 1000
	}
	return strconv.FormatFloat(value, 'f', -1, 64) + " s"
}
